"""All that users may rely on is listed in public_surface.txt, a fact a line.

Run this file as a script to add new entries to the listing.
"""

import dataclasses
import functools
import inspect
import re
from pathlib import Path

import click
from surface_behaviour import behaviour_entries
from surface_types import field_order_entries, http_type_entries, parameter_entries, setting_entries

import mlnb
import mlnb.dask
import mlnb.sklearn
from mlnb.cli.app import app
from mlnb.io.corpus import FORMATS
from mlnb.server.app import make_app
from mlnb.server.metrics import Metrics

LISTING = Path(__file__).with_name("public_surface.txt")
# Users get these from functions, and never make them.
NOT_CALLED = {"Model", "Predictions"}
PROTOCOLS = {"__init__", "__len__", "__getitem__", "__iter__"}


def function_entries(name, function):
    """A line for each parameter, so that a new one only adds a line."""
    yield f"{name}()"
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for place, parameter in enumerate(parameters, 1):
        if not parameter.name.startswith("_"):
            kind = "keyword" if parameter.kind >= parameter.KEYWORD_ONLY else f"argument {place}"
            yield f"{name}() {kind} {parameter.replace(annotation=parameter.empty)}"


def class_entries(name, cls):
    yield name
    if issubclass(cls, Exception):
        bases = [base for base in cls.__mro__[1:] if base not in Exception.__mro__]
        yield from (f"{name} is a {base.__name__}" for base in bases)
    members = dict(vars(cls))
    if dataclasses.is_dataclass(cls):
        members |= {field.name: field for field in dataclasses.fields(cls)}
    if dataclasses.is_dataclass(cls) or cls.__name__ in NOT_CALLED or issubclass(cls, Exception):
        members.pop("__init__", None)
    for member, value in members.items():
        if member.startswith("_") and member not in PROTOCOLS:
            continue
        if inspect.isfunction(value):
            yield from function_entries(f"{name}.{member}", value)
        elif not type(value).__module__.startswith("sklearn"):
            yield f"{name}.{member}"


def python_entries():
    for module in (mlnb, mlnb.sklearn, mlnb.dask):
        for name in module.__all__:
            value = getattr(module, name)
            entries = class_entries if inspect.isclass(value) else function_entries
            yield from entries(f"{module.__name__}.{name}", value)


def command_entries(name, command):
    yield name
    yield from parameter_entries(name, command)
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for place, argument in enumerate(arguments, 1):
        yield f"{name} argument {place}{' repeatable' * (argument.nargs < 0)}"
    for option in command.params:
        if isinstance(option, click.Option):
            yield from (f"{name} {flag}" for flag in option.opts + option.secondary_opts)
            yield from (f"{name} {option.opts[-1]} {each}" for each in getattr(option.type, "choices", ()))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for child in command.list_commands(context):
            yield from command_entries(f"{name} {child}", command.get_command(context, child))


def fields_in(node, document, path=""):
    """The dotted name of every property below a node of the OpenAPI document."""
    if isinstance(node, list):
        for child in node:
            yield from fields_in(child, document, path)
    elif isinstance(node, dict):
        if "$ref" in node:
            node = document["components"]["schemas"][node["$ref"].rpartition("/")[2]]
        for name, child in node.get("properties", {}).items():
            yield path + name
            yield from fields_in(child, document, f"{path}{name}.")
        yield from fields_in([child for key, child in node.items() if key != "properties"], document, path)


def server_entries():
    server = make_app(None, None, Metrics(), None)
    for route in server.routes:
        if not route.path.startswith("/static/"):
            yield from (f"{method} {route.path}" for method in route.methods)
    document = server.openapi()
    yield from http_type_entries(document)
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            yield from (f"{route} {each['in']} {each['name']}" for each in operation.get("parameters", ()))
            yield from (
                f"{route} request {name}" for name in fields_in(operation.get("requestBody"), document)
            )
            yield from (
                f"{route} reply {name}" for name in fields_in(operation["responses"].get("200"), document)
            )


def value_entries():
    """Names that scripts read or write as strings."""
    texts, labels = ["oak", "cod"], [["tree"], ["fish"]]
    fitted = mlnb.sklearn.MLNBClassifier(hierarchy=[("life", "tree")]).fit(texts, labels)
    yield from (f"MLNBClassifier.{name}" for name in vars(fitted) if name[0] != "_" and name[-1] == "_")
    yield from (f"describe() key {key}" for key in fitted.model_.describe())
    yield from (f"evaluate() key {key}" for key in mlnb.evaluate(fitted.model_, texts, labels))
    yield from (f"format {name}" for name in FORMATS)
    yield from (
        f"metric {each.name}" for each in Metrics().registry.collect() if each.name.startswith("mlnb")
    )
    for path in Path(mlnb.__file__).parent.rglob("*.py"):
        yield from (f"variable {name}" for name in re.findall(r'"(MLNB_\w+)"', path.read_text("utf-8")))


@functools.cache
def surface():
    names = {*python_entries(), *command_entries("$ mlnb", app), *server_entries(), *value_entries()}
    return names | {*field_order_entries(), *setting_entries(), *behaviour_entries()}


def listed():
    return set(LISTING.read_text(encoding="utf-8").splitlines())


def is_widened(entry, present):
    """Whether a parameter has gained a default, or a setting a higher limit. Neither breaks a caller."""
    if "() " in entry:
        return any(each.startswith(f"{entry}=") for each in present)
    start, _, limit = entry.rpartition(" to ")
    limits = [each.removeprefix(f"{start} to ") for each in present if each.startswith(f"{start} to ")]
    return entry.startswith("setting ") and any(float(each) > float(limit) for each in limits)


def test_nothing_public_is_lost():
    present = surface()
    lost = sorted(entry for entry in listed() - present if not is_widened(entry, present))
    assert not lost, (
        f"Entries of {LISTING.name} may be added but never removed or changed, since users rely on them. "
        "Restore these in the product:\n" + "\n".join(lost)
    )


def test_everything_public_is_listed():
    new = sorted(surface() - listed())
    assert not new, (
        f"Entries of {LISTING.name} may be added but never removed. If these are meant to last, "
        "add them with `python tests/test_public_surface.py`:\n" + "\n".join(new)
    )


if __name__ == "__main__":
    LISTING.write_text("".join(f"{entry}\n" for entry in sorted(listed() | surface())), encoding="utf-8")
