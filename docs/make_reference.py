"""Write config.md, commands.md and python.md from the code: python docs/make_reference.py"""

import ast
import inspect
import json
import pkgutil
import re
import textwrap
from pathlib import Path
from typing import Literal, get_args, get_origin

import typer.main

from asrtool.cli import app
from asrtool.config import Config
from asrtool.training.config import ExperimentConfig

NOTICE = "`python docs/make_reference.py` writes this page from the code.\n"

# The Python interface: each module, and the names in it that users call or are given.
PUBLIC = {
    "Recognition": {
        "asrtool": "Recognizer Recognizer.load Recognizer.transcribe Recognizer.align Recognizer.stream "
        "Transcript",
        "asrtool.inference.transcript": "Word Piece",
        "asrtool.inference.stream": "Stream.feed Stream.finish Event",
    },
    "Training": {"asrtool": "train TrainResult"},
    "Errors": {"asrtool": "UserError Stopped"},
    "Scoring": {"asrtool.scoring": "error_rate"},
    "Modules for plain PyTorch": {
        "asrtool.models": "build_model Padded pad",
        "asrtool.attention": "build_attention",
        "asrtool.runtime.accelerate": "accelerate_training",
        "asrtool.runtime.host": "tune_process",
    },
    "Checks for a part of your own": {
        "asrtool.models.laws": "check_encoder check_export check_streaming check_decoder check_attention"
    },
}


def comment(cls, key):
    """The comment on the line that declares a key, in the nearest class that has one."""
    for owner in cls.__mro__[: cls.__mro__.index(Config)]:
        if found := re.search(
            rf"^    {key}: .*  # (?!noqa: \w+$|type:)(.*)$", inspect.getsource(owner), re.MULTILINE
        ):
            return found[1]
    return ""


def config_sections(cls, path):
    """The section of a config, and then those inside it. One that several kinds share comes once."""
    kinds = get_args(cls.model_fields["kind"].annotation) if "kind" in cls.model_fields else ()
    title = f"`{path}`" if path else "The top level"
    lines = [f"## {title}{': ' if kinds else ''}{', '.join(kinds)}\n"]
    if cls.__doc__:
        lines.append(inspect.cleandoc(cls.__doc__) + "\n")
    rows, inner = [], []
    for key, field in cls.model_fields.items():
        members = get_args(field.annotation) or (field.annotation,)
        sections = [member for member in members if isinstance(member, type) and issubclass(member, Config)]
        for section in sections:
            inner += config_sections(section, f"{path}.{key}".lstrip("."))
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
    return list(dict.fromkeys(["\n".join(lines), *inner]))


def command_section(command, name):
    if hasattr(command, "commands"):
        return "\n".join(command_section(inner, f"{name} {key}") for key, inner in command.commands.items())
    context = command.context_class(command, info_name=name, terminal_width=100, max_content_width=100)
    return f"## {name}\n\n```\n{command.get_help(context)}\n```\n"


def call_form(function, name, returns):
    """The call with its defaults. Types are left out, since most are aliases that say little by name."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    call = textwrap.fill(f"{name}{inspect.Signature(parameters)}", 90, subsequent_indent=" " * 4)
    return f"{call} -> {returns}"


def python_section(module, name):
    """The docstring, and then a function's call, or a record's fields with their comments."""
    found = pkgutil.resolve_name(f"{module}:{name}")
    source = textwrap.dedent(inspect.getsource(found))
    node = ast.parse(source).body[0]
    if isinstance(node, ast.FunctionDef):
        code = call_form(found, name, ast.unparse(node.returns).strip("'"))
    else:
        code = "\n".join(re.findall(r"^    (\w+: .*|# .*)$", source, re.MULTILINE))
    parts = [f"### `{module}.{name}`", ast.get_docstring(node), code and f"```python\n{code}\n```"]
    return "\n\n".join(filter(None, parts)) + "\n"


def python_page():
    examples = (
        "Import each name from the module in its heading, as in `from asrtool.scoring import error_rate`.\n"
        "[Decoding](decoding.md#from-python), [Training](training.md#from-python) and\n"
        "[Models](models.md#from-plain-pytorch) have examples.\n"
    )
    parts = ["# Python reference\n", examples + NOTICE]
    for title, modules in PUBLIC.items():
        parts.append(f"## {title}\n")
        parts += [python_section(module, name) for module, names in modules.items() for name in names.split()]
    return "\n".join(parts)


def pages():
    kinds = (
        "Where a section has several kinds, its `kind` key chooses one; the first listed is the default.\n"
    )
    return {
        "config.md": "\n".join(
            ["# Config reference\n", kinds + NOTICE, *config_sections(ExperimentConfig, "")]
        ),
        "commands.md": "\n".join(
            ["# Command reference\n", NOTICE, command_section(typer.main.get_command(app), "asrtool")]
        ),
        "python.md": python_page(),
    }


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, "utf-8")
