"""Installers as subprocesses: find, download, install."""
