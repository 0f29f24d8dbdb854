"""The base class of all that is stored."""

from collections.abc import Iterable
from functools import cache

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    # Unknown fields are kept, so that a file from a later release survives a round trip.
    model_config = ConfigDict(extra="allow", defer_build=True, allow_inf_nan=False)


def share_field_names(records: Iterable[Record]) -> None:
    """Mark every field as set. A set of names for each record is a third of a fleet's memory."""
    for record in records:
        if not record.__pydantic_extra__:
            object.__setattr__(record, "__pydantic_fields_set__", _field_names(type(record)))


@cache
def _field_names(model: type[Record]) -> set[str]:
    return set(model.model_fields)
