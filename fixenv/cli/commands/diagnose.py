"""`fixenv diagnose`: reports what is wrong."""

from argparse import Namespace
from pathlib import Path

from fixenv.catalog.settings import find_settings
from fixenv.cli import text
from fixenv.cli.console import Console
from fixenv.cli.documents import Document
from fixenv.cli.project import show_settings
from fixenv.cli.session import (
    again,
    diagnosis_shown,
    examiner_for,
    survey_shown,
)
from fixenv.model.text import listing


def run(arguments: Namespace, console: Console, document: Document) -> str:
    settings = find_settings(Path.cwd())
    examiner = examiner_for(arguments, settings, console)
    survey = survey_shown(examiner, console, document)
    show_settings(console, arguments, settings)
    diagnosis = diagnosis_shown(examiner, survey, console, document, with_advice=True)
    verdict = text.tally(diagnosis.findings) + (" in the files" if arguments.static else "") + "."
    can_help = [finding.severity for finding in diagnosis.findings if finding.remedies]
    if not survey.environment.interpreter.is_runnable:
        verdict += " `fixenv repair` on that machine looks for a repair." if can_help else ""
        can_help = []
    if "error" in can_help:
        verdict += f" `{again(arguments, 'repair')}` looks for a repair, and asks first."
    elif any(finding.is_about_gpu and finding.remedies for finding in diagnosis.findings):
        verdict += f" `{again(arguments, 'repair --backend auto')}` picks a build for the GPU."
    elif "warning" in can_help:
        verdict += f" `{again(arguments, 'repair --all')}` repairs warnings too."
    console.say()
    console.say(verdict)
    if assumed := survey.assumed_libraries:
        names = listing(assumed, len(assumed) if console.is_verbose else 6)
        console.say(f"That machine's own libraries are out of sight. Assumed to be there: {names}.")
    if not (diagnosis.errors or arguments.static or arguments.imports):
        console.say(text.coverage(diagnosis))
    return "broken" if diagnosis.errors else "healthy"
