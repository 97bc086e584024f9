"""`fixenv undo`: puts back what the last repair changed."""

from argparse import Namespace

from fixenv.cli import documents, text
from fixenv.cli.console import Console
from fixenv.cli.documents import Document
from fixenv.cli.session import (
    prefix_shown,
    refusal_of,
)
from fixenv.execution.journal import read_journals
from fixenv.execution.undo import OVERWRITTEN, backup_size, last_undoable
from fixenv.host.paths import ordinary
from fixenv.workflow import history as past


def run(arguments: Namespace, console: Console, document: Document) -> str:
    prefix = prefix_shown(arguments, console, document)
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
    if refusal := refusal_of(arguments, console, "Undo this repair?"):
        return refusal
    past.undo(journal, force=arguments.force)
    undone = (one for one in read_journals(prefix) if one.number == journal.number)
    document.update(changed=True, repairs=[documents.journal_document(one, 0) for one in undone])
    console.say("Undone. Every file that the repair changed is as it was.", style="good")
    if (kept := journal.folder / OVERWRITTEN).is_dir():
        console.say(f"The later changes are kept in {text.homely(ordinary(kept))}")
    return "undone"
