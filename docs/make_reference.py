"""Write docs/config.md and docs/commands.md from the code: python docs/make_reference.py"""

import inspect
import json
import re
from pathlib import Path
from typing import Literal, get_args, get_origin

import typer.main

from asrtool.cli import app
from asrtool.config import Config
from asrtool.training.config import ExperimentConfig

NOTICE = "`python docs/make_reference.py` writes this page from the code.\n"


def comment(cls, key):
    """The comment on the line that declares a key, in the nearest class that has one."""
    for owner in cls.__mro__[: cls.__mro__.index(Config)]:
        if found := re.search(
            rf"^    {key}: .*  # (?!noqa: \w+$|type:)(.*)$", inspect.getsource(owner), re.MULTILINE
        ):
            return found[1]
    return ""


def config_section(cls, path):
    kinds = get_args(cls.model_fields["kind"].annotation) if "kind" in cls.model_fields else ()
    title = f"`{path}`" if path else "The top level"
    lines = [f"## {title}{': ' if kinds else ''}{', '.join(kinds)}\n"]
    if cls.__doc__:
        lines.append(inspect.cleandoc(cls.__doc__) + "\n")
    rows, inner = [], []
    for key, field in cls.model_fields.items():
        members = get_args(field.annotation) or (field.annotation,)
        sections = [member for member in members if isinstance(member, type) and issubclass(member, Config)]
        inner += [config_section(section, f"{path}.{key}".lstrip(".")) for section in sections]
        if field.is_required():
            default = "required"
        elif isinstance(field.default, Config):
            default = f"`{field.default.kind}`" if hasattr(field.default, "kind") else "see below"
        else:
            default = f"`{json.dumps(field.default).replace(chr(34), '')}`"
        choices = f"One of {', '.join(map(str, members))}" if get_origin(field.annotation) is Literal else ""
        if not (key == "kind" and kinds):
            rows.append(f"| `{key}` | {default} | {'; '.join(filter(None, [choices, comment(cls, key)]))} |")
    if rows:
        lines += ["| Key | Default | |", "|---|---|---|", *rows, ""]
    return "\n".join(lines + inner)


def command_section(command, name):
    if hasattr(command, "commands"):
        return "\n".join(command_section(inner, f"{name} {key}") for key, inner in command.commands.items())
    context = command.context_class(command, info_name=name, terminal_width=100, max_content_width=100)
    return f"## {name}\n\n```\n{command.get_help(context)}\n```\n"


def pages():
    kinds = (
        "Where a section has several kinds, its `kind` key chooses one; the first listed is the default.\n"
    )
    return {
        "config.md": "\n".join(
            ["# Config reference\n", kinds + NOTICE, config_section(ExperimentConfig, "")]
        ),
        "commands.md": "\n".join(
            ["# Command reference\n", NOTICE, command_section(typer.main.get_command(app), "asrtool")]
        ),
    }


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, "utf-8")
