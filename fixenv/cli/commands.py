"""What each command does. Each fills in the JSON document and returns the outcome."""

import os
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from fixenv.catalog.settings import Settings, find_settings
from fixenv.cli import documents, text
from fixenv.cli.console import Console
from fixenv.cli.documents import Document
from fixenv.cli.options import diagnosis_options, kept_names, repair_options
from fixenv.cli.project import catalog_for, show_settings
from fixenv.cli.prompts import TerminalOperator, confirm
from fixenv.environment.prefixes import prefix_holding
from fixenv.environment.survey import Survey
from fixenv.environment.target import Target
from fixenv.execution.journal import read_journals
from fixenv.execution.undo import OVERWRITTEN, backup_size, last_undoable
from fixenv.host.paths import command_line, ordinary
from fixenv.model.errors import FixenvError
from fixenv.model.text import byte_size, count, listing
from fixenv.rules.judging import Diagnosis
from fixenv.workflow import history as past
from fixenv.workflow.diagnose import Examiner


def diagnose(arguments: Namespace, console: Console, document: Document) -> str:
    settings = find_settings(Path.cwd())
    examiner = _examiner(arguments, settings, console)
    survey = _survey(examiner, console, document)
    show_settings(console, arguments, settings)
    diagnosis = _diagnosis(examiner, survey, console, document, with_advice=True)
    verdict = text.tally(diagnosis.findings) + (" in the files" if arguments.static else "") + "."
    can_help = [finding.severity for finding in diagnosis.findings if finding.remedies]
    if not survey.environment.interpreter.is_runnable:
        verdict += " `fixenv repair` on that machine looks for a repair." if can_help else ""
        can_help = []
    if "error" in can_help:
        verdict += f" `{_again(arguments, 'repair')}` looks for a repair, and asks first."
    elif any(finding.is_about_gpu and finding.remedies for finding in diagnosis.findings):
        verdict += f" `{_again(arguments, 'repair --backend auto')}` picks a build for the GPU."
    elif "warning" in can_help:
        verdict += f" `{_again(arguments, 'repair --all')}` repairs warnings too."
    console.say()
    console.say(verdict)
    if assumed := survey.assumed_libraries:
        names = listing(assumed, len(assumed) if console.is_verbose else 6)
        console.say(f"That machine's own libraries are out of sight. Assumed to be there: {names}.")
    if not (diagnosis.errors or arguments.static or arguments.imports):
        console.say(text.coverage(diagnosis))
    return "broken" if diagnosis.errors else "healthy"


def repair(arguments: Namespace, console: Console, document: Document) -> str:
    from fixenv.cli import changing
    from fixenv.workflow.repair import repair

    settings = find_settings(Path.cwd())
    examiner = _examiner(arguments, settings, console)
    options = repair_options(arguments, settings, examiner.catalog)
    mode = changing.mode_of(arguments, console)
    diagnosis = before_changing(arguments, console, document, settings, examiner, mode)
    result = repair(examiner, diagnosis, options, mode, TerminalOperator(console, document))
    changing.report(arguments, console, document, diagnosis.survey.environment, result)
    if options.plan_file and "saved" not in document:
        console.say(f"There is no plan, so {text.nearby(options.plan_file)} was not written.")
    elif options.plan_file and result.outcome == "rolled-back":
        console.say(f"The plan in {text.nearby(options.plan_file)} would fail in the same way.")
    if result.outcome == "healthy" and not arguments.imports:
        console.say(text.coverage(diagnosis))
    return result.outcome


def apply(arguments: Namespace, console: Console, document: Document) -> str:
    from fixenv.cli.apply import run

    return run(arguments, console, document)


def pin(arguments: Namespace, console: Console, document: Document) -> str:
    from fixenv.cli.pin import run

    return run(arguments, console, document)


def undo(arguments: Namespace, console: Console, document: Document) -> str:
    prefix = _prefix(arguments, console, document)
    journal = last_undoable(prefix)
    if journal is None:
        is_cleaned = any(one.state == "cleaned" for one in read_journals(prefix))
        console.say(
            "Nothing to undo" + (": `fixenv clean` deleted the backups." if is_cleaned else ".")
        )
        return "nothing-to-undo"
    document["repairs"] = [documents.journal_document(journal, backup_size(journal))]
    text.show_journal(console, journal, backup_size(journal))
    past.require_undoable(journal, force=arguments.force)
    if refusal := _refusal(arguments, console, "Undo this repair?"):
        return refusal
    past.undo(journal, force=arguments.force)
    undone = (one for one in read_journals(prefix) if one.number == journal.number)
    document.update(changed=True, repairs=[documents.journal_document(one, 0) for one in undone])
    console.say("Undone. Every file that the repair changed is as it was.", style="good")
    if (kept := journal.folder / OVERWRITTEN).is_dir():
        console.say(f"The later changes are kept in {text.homely(ordinary(kept))}")
    return "undone"


def history(arguments: Namespace, console: Console, document: Document) -> str:
    journals = {one.number: one for one in read_journals(_prefix(arguments, console, document))}
    sizes = {number: backup_size(journal) for number, journal in journals.items()}
    document["repairs"] = [documents.journal_document(journals[n], sizes[n]) for n in journals]
    for number, journal in journals.items():
        text.show_journal(console, journal, sizes[number])
    if not journals:
        console.say("No repairs yet.")
    return "listed"


def clean(arguments: Namespace, console: Console, document: Document) -> str:
    prefix = _prefix(arguments, console, document)
    journals = past.cleanable(prefix)
    if not journals:
        console.say("There are no backups.")
        return "nothing-to-clean"
    size = sum(map(backup_size, journals))
    console.say(
        f"The backups of {count(len(journals), 'repair')} take {byte_size(size)}. "
        "Without them there is no undo."
    )
    if refusal := _refusal(arguments, console, "Delete them?"):
        return refusal
    past.clean(prefix, journals)
    document.update(changed=True, freed=size)
    console.say(f"Freed {byte_size(size)}.", style="good")
    return "cleaned"


COMMANDS: dict[str, Callable[[Namespace, Console, Document], str]] = {
    command.__name__: command for command in (diagnose, repair, apply, pin, undo, history, clean)
}


def before_changing(
    arguments: Namespace,
    console: Console,
    document: Document,
    settings: Settings,
    examiner: Examiner,
    mode: str,
) -> Diagnosis:
    _recover(examiner.target, mode, console, document)
    survey = _survey(examiner, console, document)
    show_settings(console, arguments, settings)
    if mode == "yes":
        _require_deliberate(examiner.target, survey.environment.interpreter.kind)
    for name in sorted(kept_names(arguments, settings) - _installed_names(survey)):
        console.say(
            f" --keep {name} does nothing: it is not installed", lead="warning:", style="warning"
        )
    return _diagnosis(examiner, survey, console, document, with_advice=False)


def _installed_names(survey: Survey) -> set[str]:
    environment = survey.environment
    records = environment.conda.records if environment.conda else ()
    return {*environment.active, *(record.name.replace("_", "-") for record in records)}


def _target(arguments: Namespace) -> Target:
    return past.target_of(os.environ, arguments.python, arguments.prefix, arguments.name)


def _examiner(arguments: Namespace, settings: Settings, console: Console) -> Examiner:
    options, catalog = diagnosis_options(arguments, settings), catalog_for(arguments, settings)
    return Examiner(_target(arguments), dict(os.environ), catalog, options, console)


def _survey(examiner: Examiner, console: Console, document: Document) -> Survey:
    try:
        survey = examiner.survey()
    except FixenvError:
        # An interrupted repair may be why the interpreter does not start.
        _warn_of_interruption(console, document, Path(prefix_holding(examiner.target.executable)))
        raise
    text.show_target(console, survey)
    document["target"] = documents.target_document(survey)
    _warn_of_interruption(console, document, Path(survey.environment.interpreter.prefix))
    return survey


def _recover(target: Target, mode: str, console: Console, document: Document) -> None:
    """This comes before all else, since the interpreter may not start until it is done."""
    prefix = past.prefix_of(target, os.environ)
    if mode != "dry-run" and (journal := past.awaiting_recovery(prefix)) and mode != "no-terminal":
        if mode == "yes":
            _require_deliberate(target, past.kind_at(prefix))
        past.undo(journal)
        console.say(f"Repair {journal.number} was interrupted, and has now been rolled back.")
        if (kept := journal.folder / OVERWRITTEN).is_dir():
            console.say(f"Files that may be yours are kept in {text.homely(ordinary(kept))}")
        document["changed"] = True


def _diagnosis(
    examiner: Examiner, survey: Survey, console: Console, document: Document, *, with_advice: bool
) -> Diagnosis:
    diagnosis = examiner.diagnose(survey)
    text.show_findings(console, diagnosis.findings, with_advice=with_advice)
    document["findings"] = documents.findings_document(
        diagnosis.findings, with_notes=console.is_verbose
    )
    return diagnosis


def _prefix(arguments: Namespace, console: Console, document: Document) -> Path:
    target = _target(arguments)
    prefix = past.prefix_of(target, os.environ)
    console.say(text.homely(str(prefix)), style="strong")
    document["target"] = {"prefix": str(prefix)}
    if getattr(arguments, "yes", False) and not target.is_named and read_journals(prefix):
        _require_deliberate(target, past.kind_at(prefix))
    return prefix


def _require_deliberate(target: Target, kind: str) -> None:
    if not target.is_named and kind in ("system", "conda-base"):
        what = "conda's base environment" if kind == "conda-base" else "not a virtual environment"
        raise FixenvError(
            f"the default target is {what}, and --yes changes that only if you name it",
            f"Activate the environment that you meant, or add --python {target.executable}",
        )


def _warn_of_interruption(console: Console, document: Document, prefix: Path) -> None:
    try:
        journal = past.interrupted_repair(prefix)
    except FixenvError as error:
        console.say(f" {error}", lead="warning:", style="warning")
        return
    if journal:
        document["interrupted_repair"] = journal.number
        advice = f" repair {journal.number} was interrupted. `fixenv undo` puts everything back."
        console.say(advice, lead="warning:", style="warning")


def _refusal(arguments: Namespace, console: Console, question: str) -> str:
    """Get consent. Returns the outcome if there is none."""
    if arguments.yes or (console.can_ask and confirm(console, question)):
        return ""
    console.say("Nothing was changed." if console.can_ask else text.NO_TERMINAL)
    return "declined" if console.can_ask else "unconfirmed"


def _again(arguments: Namespace, command: str) -> str:
    """Another command for the same target."""
    flags = [
        ("--python", arguments.python),
        ("--prefix", arguments.prefix),
        ("--name", arguments.name),
    ]
    if command.startswith("repair"):
        described = [("--gpu", one) for one in arguments.gpu]
        flags += [*described, ("--driver", arguments.driver)]
        flags += [] if "--backend" in command else [("--backend", arguments.backend)]
    target = [word for flag, value in flags if value for word in (flag, value)]
    return command_line(["fixenv", *command.split(), *target])
