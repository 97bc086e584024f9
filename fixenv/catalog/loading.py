"""Finds the recipe files and merges them into one catalog."""

import dataclasses
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fixenv.catalog.recipes import Catalog
from fixenv.catalog.validation import InvalidValueError, build
from fixenv.model.errors import FixenvError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

RECIPE_FORMAT = 1


def load_catalog(folder: Path | None = None) -> Catalog:
    folder = folder or _shipped_folder()
    paths = sorted(folder.glob("*.toml"))
    if not paths:
        raise FixenvError(f"there are no recipes in {folder}", "Reinstall fixenv.")
    catalog = _merge([_load_recipe(path) for path in paths])
    sources = {source.name for source in catalog.source}
    for package in catalog.package:
        if package.source and package.source not in sources:
            raise FixenvError(
                f"the recipe for {package.names[0]} names an unknown source, {package.source!r}",
                "Add a [[source]] table with that name.",
            )
    return catalog


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise FixenvError(f"cannot read {path}: {error}", "Correct the file.") from error


def _shipped_folder() -> Path:
    package = Path(__file__).resolve().parent.parent
    # A wheel carries the recipes inside the package. A checkout has them beside it.
    return package / "recipes" if (package / "recipes").is_dir() else package.parent / "recipes"


def _load_recipe(path: Path) -> Catalog:
    tables = read_toml(path)
    try:
        if tables.pop("format", None) != RECIPE_FORMAT:
            raise InvalidValueError("format", f"must be {RECIPE_FORMAT}")
        recipe: Catalog = build(Catalog, tables)
    except InvalidValueError as error:
        raise FixenvError(f"{path}: {error}", "See docs/recipes.md.") from error
    return recipe


def _merge(recipes: Iterable[Catalog]) -> Catalog:
    merged: dict[str, Any] = {field.name: () for field in dataclasses.fields(Catalog)}
    for recipe in recipes:
        for name in merged:
            merged[name] += getattr(recipe, name)
    return Catalog(**merged)
