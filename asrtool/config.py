"""Typed settings from YAML files and `--set KEY=VALUE`.

A field typed `A | B` is chosen by its `kind` key; the first member is the default. If `PluginConfig`
is a member, the kind may also be a class of the user's own, as `package.module:Class`.
"""

import difflib
import pkgutil
import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar, get_args

import pydantic
import yaml

from asrtool.errors import UserError
from asrtool.files import write_text

Fraction = Annotated[float, pydantic.Field(ge=0, le=1)]
Settings = dict[str, Any]
OneOrMore = pydantic.BeforeValidator(
    lambda given: (given,) if isinstance(given, str | int | float) else given
)


class Config(pydantic.BaseModel):
    """Base of every part's settings."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def settings(self) -> Settings:
        return self.model_dump(mode="json")


class PluginConfig(Config):
    """A part of your own. Its other keys are those of the class that `kind` names."""

    model_config = pydantic.ConfigDict(extra="allow")
    base: ClassVar[type[Config]] = Config  # what that class must derive from

    kind: str = pydantic.Field(pattern=":")  # as in my_package.module:MyConfig

    def build(self, *arguments: Any) -> Any:
        config: Any = _parse_plugin(type(self), self.settings(), self.kind, "")
        return config.build(*arguments)


C = TypeVar("C", bound=Config)


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


# YAML 1.1 reads `no`, which is also Norwegian, as false, and 1e-3 as a string.
_Loader.yaml_implicit_resolvers = {
    first: [(tag, form) for tag, form in forms if first in ("t", "T", "f", "F") or not tag.endswith(":bool")]
    for first, forms in _Loader.yaml_implicit_resolvers.items()
}
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def _parse_yaml(source: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(source, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{origin}{line}: not valid YAML: {error.problem}") from None
    # PyYAML lets the built-in errors through, for a value that does not fit its tag.
    except (yaml.YAMLError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(f"{origin}: not valid YAML in UTF-8: {error}") from None


def read_yaml(path: Path) -> Settings:
    settings = _parse_yaml(path.read_bytes(), str(path))
    if not isinstance(settings, dict):
        raise UserError(f"{path}: expected lines of the form 'key: value'; the file is empty or has none")
    return settings


def write_versioned(path: Path, version: int, settings: Settings) -> None:
    """Write settings that later releases must be able to read."""
    write_text(
        path, yaml.safe_dump({"format_version": version, **settings}, sort_keys=False, allow_unicode=True)
    )


def read_versioned(path: Path, version: int) -> Settings:
    settings = read_yaml(path)
    check_version(path, settings.pop("format_version", None), version)
    return settings


def check_version(path: Path, found: object, supported: int) -> None:
    if found is None:
        raise UserError(f"{path}: it has no format_version, so asrtool did not write it")
    if found != supported:
        raise UserError(
            f"{path}: format_version is {found}, and this asrtool reads {supported}; upgrade asrtool"
        )


def load_settings(
    cls: type[Config],
    source: Path | Mapping[str, Any] | None,
    overrides: Sequence[str],
    base: Settings | None = None,
) -> Settings:
    """A YAML file or a mapping laid over `base`, and then the `KEY=VALUE` overrides in order."""
    settings = _merge(base or {}, read_yaml(source) if isinstance(source, Path) else dict(source or {}))
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals:
            raise UserError(f"--set {override}: expected KEY=VALUE, such as train.epochs=10")
        settings = _override(cls, settings, key.strip().split("."), _parse_yaml(value, f"--set {key}"))
    return settings


def load_config(
    cls: type[C],
    source: Path | Mapping[str, Any] | None,
    overrides: Sequence[str] = (),
    base: Settings | None = None,
) -> C:
    """A config that the user passes, which may therefore name code."""
    name = "the config" if isinstance(source, Mapping) else str(source or "")
    origin = " with ".join(filter(None, [name, "--set" if overrides else ""]))
    return parse_config(cls, load_settings(cls, source, overrides, base), origin, trust_code=True)


def parse_config(
    cls: type[C], settings: Mapping[str, Any], origin: str, prefix: str = "", *, trust_code: bool = False
) -> C:
    """Check settings against `cls`. A fault names `origin` and the key's full path."""
    values = dict(settings)
    for key, value in settings.items():
        if key not in cls.model_fields:
            raise UserError(f"{origin}: unknown key {prefix}{key}; {_suggest(key, cls.model_fields)}")
        if (sections := _sections(cls, key)) and isinstance(value, dict):
            values[key] = parse_section(
                cls.model_fields[key].annotation, value, origin, f"{prefix}{key}.", trust_code=trust_code
            )
        elif sections and value is not None:
            raise UserError(
                f"{origin}: {prefix}{key} is a section of keys, such as {{kind: ...}}; got {_brief(value)}"
            )
    try:
        return cls(**values)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        where = (
            f"{prefix}{fault['loc'][0]} = {_brief(fault['input'])}" if fault["loc"] else prefix.rstrip(".")
        )
        cause = fault["msg"].removeprefix("Value error, ")
        raise UserError(": ".join(filter(None, [origin, where, cause]))) from None


def parse_section(
    union: Any, settings: Settings, origin: str, prefix: str = "", *, trust_code: bool = False
) -> Config:
    """The same, for the member of a union of configs that the settings' `kind` chooses."""
    sections, kind = _members(union), settings.get("kind")
    section = _section_of_kind(sections, kind)
    if section is None:
        kinds = [kind for section in sections for kind in _kinds(section)]
        raise UserError(f"{origin}: unknown {prefix}kind {_brief(kind)}; {_suggest(kind, kinds)}")
    if not issubclass(section, PluginConfig):
        return parse_config(section, settings, origin, prefix, trust_code=trust_code)
    if not trust_code:
        raise UserError(
            f"{origin}: {prefix}kind names the Python code {_brief(kind)}, which loading would run; "
            "if you trust it, add --trust-code (in Python, trust_code=True)"
        )
    # With every default written out, a later change to the class cannot change a stored model.
    whole = _parse_plugin(section, settings, origin, prefix).settings()
    return section.model_validate(whole | {"kind": kind})


def _parse_plugin(section: type[PluginConfig], settings: Settings, origin: str, prefix: str) -> Config:
    """The settings as an instance of the class that their kind names."""
    cls = _import_config(settings["kind"], section.base, f"{origin}: {prefix}kind")
    own = {key: value for key, value in settings.items() if key != "kind"}
    if "kind" in cls.model_fields:
        own["kind"] = next(iter(_kinds(cls)), settings["kind"])  # it may also have a short name
    return parse_config(cls, own, origin, prefix, trust_code=True)


def _import_config(kind: str, base: type[Config], where: str) -> type[Config]:
    try:
        cls = pkgutil.resolve_name(kind)
    except Exception as error:  # importing runs the user's code, which may raise anything
        raise UserError(
            f"{where}: cannot import {kind} ({type(error).__name__}: {error}); "
            "check the name, and install its package or put its folder on PYTHONPATH"
        ) from error
    if not (isinstance(cls, type) and issubclass(cls, base) and hasattr(cls, "build")):
        raise UserError(
            f"{where}: {kind} must be a subclass of {base.__module__}.{base.__name__} with `build`"
        )
    return cls


def code_named(settings: Any) -> set[str]:
    """The kinds, at any depth, that name code."""
    if not isinstance(settings, dict):
        return set()
    own = {settings["kind"]} if _names_code(settings.get("kind")) else set()
    return own.union(*map(code_named, settings.values()))


def _names_code(kind: object) -> bool:
    return isinstance(kind, str) and ":" in kind


def differences(old: Any, new: Any, path: str = "") -> dict[str, tuple[Any, Any]]:
    """The (old, new) value of each dotted key that differs between two `Config.settings()`."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return {} if old == new else {path: (old, new)}
    keys = ["kind"] if old.get("kind") != new.get("kind") else {**old, **new}
    found: dict[str, tuple[Any, Any]] = {}
    for key in keys:
        found |= differences(old.get(key), new.get(key), f"{path}.{key}".lstrip("."))
    return found


def _brief(value: object) -> str:
    # YAML's aliases can make a small file's value huge.
    short = reprlib.Repr()
    short.maxlevel, short.maxstring = 2, 80
    return short.repr(value)


def _merge(base: Any, changes: Any) -> Any:
    """Key by key, except that a section of another kind takes nothing from the old one."""
    both_sections = isinstance(base, dict) and isinstance(changes, dict)
    if not both_sections or changes.get("kind", base.get("kind")) != base.get("kind"):
        return changes
    return base | {key: _merge(base.get(key), value) for key, value in changes.items()}


def _suggest(name: object, valid: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(str(name), list(valid), n=1, cutoff=0)
    return f"did you mean '{nearest[0]}'? Valid here: {', '.join(valid)}"


def _sections(cls: type[Config] | None, key: str) -> list[type[Config]]:
    """The config classes that `key` may hold."""
    return _members(cls.model_fields[key].annotation) if cls and key in cls.model_fields else []


def _members(annotation: Any) -> list[type[Config]]:
    members = get_args(annotation) or (annotation,)
    return [member for member in members if isinstance(member, type) and issubclass(member, Config)]


def _kinds(section: type[Config]) -> tuple[str, ...]:
    return get_args(section.model_fields["kind"].annotation) if "kind" in section.model_fields else ()


def _section_of_kind(sections: list[type[Config]], kind: object) -> type[Config] | None:
    def fits(section: type[Config]) -> bool:
        if issubclass(section, PluginConfig):
            return _names_code(kind)
        # A section that lists no kinds checks the key itself.
        return kind is None or not _kinds(section) or kind in _kinds(section)

    return next(filter(fits, sections), None)


def _class_of_kind(cls: type[Config] | None, key: str, kind: Any) -> type[Config] | None:
    """The class that has the keys of this section. It is imported if it is the user's own."""
    section = _section_of_kind(_sections(cls, key), kind)
    if section and issubclass(section, PluginConfig):
        return _import_config(kind, section.base, f"{key}.kind")
    return section


def _override(cls: type[Config] | None, settings: Settings, path: list[str], value: Any) -> Settings:
    key, *rest = path
    if not rest:
        return {**settings, key: value}
    inner = settings[key] if isinstance(settings.get(key), dict) else {}
    old = _class_of_kind(cls, key, inner.get("kind"))
    if rest == ["kind"] and old and (new := _class_of_kind(cls, key, value)):
        only_old = old.model_fields.keys() - new.model_fields.keys()
        if value != inner.get("kind"):
            only_old.add("options")  # free-form, and so the old kind's own
        inner = {name: setting for name, setting in inner.items() if name not in only_old}
    return {**settings, key: _override(old, inner, rest, value)}
