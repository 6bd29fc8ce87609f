"""Writes the chat page as a static site."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from webgguf.browser.adapter_files import FOLDER, adapter_files, adapter_urls
from webgguf.browser.site import SETTINGS_FILE, SITE_FORMAT, built_assets, model_url, site_settings
from webgguf.errors import Error
from webgguf.gguf.parts import part_paths
from webgguf.lora import peft

NOT_THE_SITES = shutil.ignore_patterns("headless.*", "host.js", "notebooks", "*.mjs")


def export_site(
    folder: Path,
    model: Path | None,
    settings: Mapping[str, Any],
    encoder: Path | None = None,
    mmproj: Path | None = None,
    adapters: Mapping[str, Path] | None = None,
) -> None:
    """`folder` must be new, empty or an earlier export, in which files that are not webgguf's are left alone."""
    assets, earlier = built_assets(), _earlier_settings(folder)
    folder.mkdir(parents=True, exist_ok=True)
    settings = {**settings, "mmproj": mmproj and model_url(mmproj, "mmproj"), "lora": adapter_urls(adapters or {})}
    # First, so that an export that was interrupted can be run again.
    (folder / SETTINGS_FILE).write_text(json.dumps(site_settings(model, settings, encoder), indent=2), "utf-8")
    shutil.copytree(assets, folder, ignore=NOT_THE_SITES, copy_function=shutil.copyfile, dirs_exist_ok=True)
    _replace_model(folder, "model", model, earlier)
    _replace_model(folder, "encoder", encoder, earlier)
    _replace_model(folder, "mmproj", mmproj, earlier)
    _replace_adapters(folder, adapter_files(adapters or {}), earlier)


def _replace_adapters(folder: Path, files: Mapping[str, Path], earlier: Mapping[str, Any]) -> None:
    contents = {url: file.read_bytes() for url, file in files.items()}  # one may be of the earlier export
    for index in range(len(earlier.get("lora", ()))):
        for name in f"{index}.gguf", f"{index}/{peft.CONFIG}", f"{index}/{peft.WEIGHTS}":
            (folder / FOLDER / name).unlink(missing_ok=True)
    for url, data in contents.items():
        (folder / url).parent.mkdir(parents=True, exist_ok=True)
        (folder / url).write_bytes(data)


def _replace_model(folder: Path, role: str, model: Path | None, earlier: Mapping[str, Any]) -> None:
    """`role` names both its folder and its setting."""
    copies = {folder / unquote(model_url(part, role)): part for part in (part_paths(model) if model else [])}
    for copy, part in copies.items():
        if not (copy.exists() and copy.samefile(part)):
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(part, copy)
    if role in earlier:
        for old in part_paths(folder / role / Path(unquote(earlier[role])).name):
            if old not in copies:
                old.unlink(missing_ok=True)


def _earlier_settings(folder: Path) -> dict[str, Any]:
    if not folder.exists() or all(path.name.startswith(".") for path in folder.iterdir()):
        return {}
    try:
        settings: dict[str, Any] = json.loads((folder / SETTINGS_FILE).read_text("utf-8"))
        if settings["format"] == SITE_FORMAT:
            return settings
    except (OSError, ValueError, KeyError, TypeError):
        pass
    raise Error(f"{folder} holds files that are not an earlier export; name a new or empty folder")
