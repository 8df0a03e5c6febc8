"""Entries of public_surface.txt for declared types, defaults, ranges and orders.

They say what a program may count on ("is optional" of an input, "is always there" of an output), so that
relaxing a demand only adds a line.
"""

import dataclasses
import re

import click

import mlnb
from mlnb.settings import DESCRIPTIONS

SCHEMA_FACTS = ["type", "const", "minimum", "maximum", "maxItems", "maxLength"]
# The limit on a body implies this one, which older versions of pydantic leave out of the schema.
IMPLIED = ("maxLength", 4 << 20)


def type_of(kind):
    if isinstance(kind, click.Tuple):
        return " and ".join(map(type_of, kind.types))
    if isinstance(kind, click.IntRange | click.FloatRange):
        return f"{kind.name} from {kind.min}" + ("" if kind.max is None else f" to {kind.max}")
    return kind.name


def parameter_entries(name, command):
    for place, each in enumerate(each for each in command.params if isinstance(each, click.Argument)):
        if not each.required:
            yield f"{name} argument {place + 1} is optional"
    for option in (each for each in command.params if isinstance(each, click.Option)):
        flag = f"{name} {option.opts[-1]}"
        yield f"{flag} takes {'nothing' if option.is_flag else type_of(option.type)}"
        yield from (f"{flag} is also {other}" for other in option.opts[:-1])
        if not option.required:
            yield f"{flag} is optional"
        if option.multiple:
            yield f"{flag} is repeatable"
        # Where a default is applied further in, only the help states it.
        defaults = [option.to_info_dict()["default"], *re.findall(r"\[default: (\S+)\]", option.help or "")]
        if not option.is_flag:
            yield from (f"{flag} defaults to {each}" for each in defaults if each is not None)


def field_order_entries():
    for name in mlnb.__all__:
        if dataclasses.is_dataclass(cls := getattr(mlnb, name)):
            fields = [field for field in dataclasses.fields(cls) if not field.kw_only]
            yield from (f"mlnb.{name} field {place} {field.name}" for place, field in enumerate(fields, 1))


def setting_entries():
    """Not the defaults, which may improve: a saved model keeps its own."""
    for name, description in DESCRIPTIONS.items():
        kind = type(getattr(mlnb.Settings(), name))
        yield f"setting {name} takes {kind.__name__}"
        yield from (f"setting {name} may be {choice}" for choice in description.choices)
        if kind in (int, float):
            yield f"setting {name} from {description.low} to {description.high}"
        if description.stage == "decode":
            yield f"setting {name} can be given to predict"


def schema_entries(name, schema, document, is_reply):
    if "$ref" in schema:
        schema = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    for fact in SCHEMA_FACTS:
        if (value := schema.get(fact)) is not None and (fact, value) != IMPLIED:
            yield f"{name} has {fact} {int(value) if isinstance(value, float) and value % 1 == 0 else value}"
    if schema.get("default") is not None and not is_reply:
        yield f"{name} defaults to {schema['default']}"
    for variant in schema.get("anyOf", ()):
        yield from schema_entries(name, variant, document, is_reply)
    for item in [schema["items"]] if "items" in schema else schema.get("prefixItems", ()):
        yield from schema_entries(f"{name}[]", item, document, is_reply)
    for key, child in schema.get("properties", {}).items():
        yield from schema_entries(f"{name}.{key}", child, document, is_reply)
        if (key in schema.get("required", ())) == is_reply:
            yield f"{name}.{key} is {'always there' if is_reply else 'optional'}"


def http_type_entries(document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            for each in operation.get("parameters", ()):
                name = f"{route} {each['in']} {each['name']}"
                yield from schema_entries(name, each["schema"], document, is_reply=False)
            reply = operation["responses"].get("200", {})
            bodies = {"request": operation.get("requestBody", {}), "reply": reply}
            for role, body in bodies.items():
                for media_type, content in body.get("content", {}).items():
                    yield f"{route} {role} is {media_type}"
                    yield from schema_entries(f"{route} {role}", content["schema"], document, role == "reply")
            yield from (f"{route} status {status}" for status in operation["responses"])
