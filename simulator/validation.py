"""Strict models of users' files, and messages for what is wrong in them."""

import io
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from simulator.decoding import decoded
from simulator.errors import InputError, suggest

MAX_TEXT_BYTES = 200_000_000  # of a file that is read whole
MAX_TOML_BYTES = 1_000_000  # which tomllib parses in about a second
MAX_NESTING = 32  # of tables and lists
# The time that tomllib takes grows with the square of the parts in a dotted key.
_DEEP_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]{{0,99}}"|'[^'\n]{{0,99}}')[ \t]*+){{{MAX_NESTING}}}""")
BACKSLASHES = "A backslash in double quotes is an escape. Write a Windows path in single quotes, or with / for \\."
_TOML_SLIPS = (
    (r"\\", BACKSLASHES),
    ("[\u2018\u2019\u201c\u201d\u00a0]", "Retype its curly quotes and no-break spaces as plain ones."),
    (r"=\s*(True|False|TRUE|FALSE)\b", "Write true and false in lower case."),
    (r"=\s*(?!true|false)[A-Za-z]", "Put text in quotes."),
    (r"=\s*-?(\d+,|\.)\d+\s*$", "Write decimals as in 0.5."),
)


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


Whole = Annotated[int, BeforeValidator(_whole)]  # so that 24e9 will do for a count of bytes
Count = Annotated[Whole, Field(ge=1)]  # give its default in a Field, or pydantic 2.7 lends that to every later Count
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    """A table of a user's file: no unknown key, no NaN, no text for a number, no change once built."""

    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if isinstance(data, Mapping):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in data:
                if key not in known:
                    context = {"key": str(key), "hint": suggest(str(key), known)}
                    raise PydanticCustomError("unknown_key", "unknown key. {hint}", context)
            # A table left out is an empty one. Calling its class instead would compile a second validator for it.
            factories = zip(known, (field.default_factory for field in cls.model_fields.values()), strict=True)
            return {key: {} for key, factory in factories if isinstance(factory, type(Section))} | dict(data)
        return data


class FollowingSection(Section):
    """A table in which some keys, unless they are stated, follow other keys or files.

    Each holds the value that follows as far as that is known, but is not written out: it would then read as stated.
    """

    FOLLOWING: ClassVar[tuple[str, ...]]

    def stated(self, key: str) -> Any:
        """The key's value, or None if it was left to its default."""
        return getattr(self, key) if key in self.model_fields_set else None

    def stating(self, *keys: str) -> Self:
        return self.model_copy(update={key: getattr(self, key) for key in keys})

    def follow(self, key: str, value: Any) -> Self:
        """Only for the validators of this table and of those round it."""
        if key not in self.model_fields_set:
            vars(self)[key] = value
        return self

    @model_serializer(mode="wrap")
    def _without_unstated(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        unstated = set(self.FOLLOWING) - self.model_fields_set
        return {key: value for key, value in serialise(self).items() if key not in unstated}


SectionT = TypeVar("SectionT", bound=Section)


def validate(model: type[SectionT], data: Any, where: str) -> SectionT:
    """`data` as a `model`, or an error that names `where` it came from and each bad key."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        faults = [_describe(fault) for fault in error.errors()[:5]]
        raise InputError("\n".join(f"{where}: {fault}" for fault in faults)) from None


def _describe(fault: ErrorDetails) -> str:
    # Parts in brackets are the tags of unions, which are not keys in the file.
    parts = [part for part in fault["loc"] if not str(part).startswith("(")]
    message = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if fault["type"] == "unknown_key":
        parts.append(fault["ctx"]["key"])
    elif fault["type"] == "missing":
        message = "is missing; add it"
    elif fault["type"] == "model_type":
        message = f"should be a table of keys, not {fault['input']!r:.60}"
    elif fault["type"] not in ("value_error", "too_long", "too_short"):
        message = re.sub(r"(?<![.\d])\d{5,}", lambda digits: f"{int(digits[0]):,}", message)
        if fault["type"] == "less_than_equal" and fault["ctx"]["le"] >= 1000:
            message = message.replace("less than or equal to", "at most the limit of")
        message += f", not {fault['input']!r:.60}{_fix(fault['type'], fault['input'])}"
    message = (
        message.replace(" after validation", "").replace("List should", "should").replace("String should", "should")
    )
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts).lstrip(".")
    return f"{key}: {message}" if key else message


def _fix(kind: str, value: Any) -> str:
    """What to do about a value of the wrong type."""
    if kind == "bool_type":
        return "; write true or false, with no quotes"
    if kind in ("int_type", "float_type", "literal_error") and isinstance(value, str):
        if re.fullmatch(r"[-+]?\d[\d_.eE+-]*", value):
            return "; remove the quotes"
        return "; write the number alone, with a point for decimals" if re.match(r"[-+]?\d", value) else ""
    if kind == "list_type" and isinstance(value, Mapping):
        return "; head each of its tables with double brackets, as in [[events]]"
    return "; put it in quotes" if kind == "string_type" and not isinstance(value, Mapping | list) else ""


def read_text(path: Path, most_bytes: int = MAX_TEXT_BYTES) -> str:
    """A user's text file."""
    try:
        with path.open("rb") as file:
            too_large = path.stat().st_size > most_bytes or len(content := file.read(most_bytes + 1)) > most_bytes
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    if too_large:
        raise InputError(f"{path}: is larger than the limit of {most_bytes:,} bytes. Is it the right file?")
    with decoded(io.BytesIO(content), path) as text:
        return text.read()


def read_toml(path: Path) -> dict[str, Any]:
    """A user's TOML file."""
    text = read_text(path, MAX_TOML_BYTES)
    try:
        return parse_toml(text + "\n", str(path))  # so that a fault on the last line has a line number
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1 if place else -1].strip()
        fix = next((f" {fix}" for pattern, fix in _TOML_SLIPS if re.search(pattern, line)), "")
        raise InputError(f"{path}: is not valid TOML: {error}: {line!r:.100}.{fix}") from None


def parse_toml(text: str, where: str) -> dict[str, Any]:
    """Raises `TOMLDecodeError` for text that is not TOML."""
    if _DEEP_KEY.search(text):
        raise _too_deep(where)
    try:
        data = tomllib.loads(text)
    except RecursionError:
        raise _too_deep(where) from None
    except tomllib.TOMLDecodeError:
        raise
    except ValueError:
        raise InputError(f"{where}: has a number with too many digits to read.") from None
    check_nesting(data, where)
    return data


def check_nesting(data: Any, where: str) -> None:
    level = [data]
    for _ in range(MAX_NESTING + 1):
        inner = (item.values() if isinstance(item, Mapping) else item for item in level)
        level = [item for items in inner for item in items if isinstance(item, Mapping | list | tuple)]
    if level:
        raise _too_deep(where)


def _too_deep(where: str) -> InputError:
    return InputError(f"{where}: its tables and lists are nested past the limit of {MAX_NESTING} levels.")
