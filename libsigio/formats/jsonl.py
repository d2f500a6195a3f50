"""JSON Lines: one record per line, each naming its format."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from ..errors import InputError

# Far below where writing the record out again would overflow the stack.
MAX_NESTING = 64

OnError = Callable[[InputError | OSError], None]


def raise_error(error: InputError | OSError) -> None:
    """Stop at the first bad item: the default `on_error`."""
    raise error


def to_dict(record: msgspec.Struct) -> dict[str, Any]:
    """Return the fields of a line, `format` and `id` first."""
    fields = msgspec.to_builtins(record)
    extra = fields.pop("extra", {})
    return {**{name: fields[name] for name in ("format", "id") if name in fields}, **extra, **fields}


def to_line(record: msgspec.Struct) -> bytes:
    """Return a record as one line of UTF-8 JSON, with its line end."""
    return msgspec.json.encode(to_dict(record)) + b"\n"


def record_from_dict[R: msgspec.Struct](
    fields: Any, where: str, kind: type[R], format_name: str, writers: str
) -> R:
    """Check the fields of one line, and keep those that we do not know in `extra`."""
    found = fields.get("format") if isinstance(fields, dict) else None
    if found != format_name:
        raise InputError(
            where,
            f"the record's format is {found!r}, and this release reads {format_name!r}",
            f"Give the output of {writers}, or upgrade sigmelt",
        )
    known = set(kind.__struct_fields__) - {"extra"}
    extra = {name: value for name, value in fields.items() if name not in known}
    if _nested_beyond([extra, fields.get("info"), fields.get("history")], MAX_NESTING):
        raise _too_deep(where)
    try:
        return msgspec.convert({**fields, "extra": extra}, kind)
    except msgspec.ValidationError as error:
        remedy = f"Correct the record; formats/{format_name.partition('/')[0]}.md has its fields"
        raise InputError(f"{where} (id {fields.get('id')!r})", str(error), remedy) from None


def _too_deep(where: str) -> InputError:
    return InputError(where, f"a field is nested over {MAX_NESTING} deep", "Remove that field")


def _nested_beyond(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    parts = value.values() if isinstance(value, dict) else value
    return depth < -1 or any(_nested_beyond(part, depth - 1) for part in parts)


def parse_lines[R: msgspec.Struct](
    lines: Iterable[str],
    name: str,
    from_dict: Callable[[Any, str], R],
    on_error: OnError = raise_error,
    on_empty: OnError = raise_error,
) -> Iterator[R]:
    """Yield a record for each line that is not blank. Bad lines go to `on_error`, as `name`:number."""
    empty = True
    for number, line in enumerate(lines, 1):
        # `cat` leaves each file's byte-order mark in the middle.
        if not (line := line.lstrip("\ufeff")).strip():
            continue
        empty = False
        try:
            yield from_dict(msgspec.json.decode(line), f"{name}:{number}")
        except RecursionError:
            on_error(_too_deep(f"{name}:{number}"))
        except msgspec.DecodeError as error:
            remedy = "Each line must be one whole record; write the file again if it was cut off"
            on_error(InputError(f"{name}:{number}", f"the line is not JSON ({error})", remedy))
        except InputError as error:
            on_error(error)
    if empty:
        on_empty(InputError(name, "there are no records", "Check the command that wrote them"))
