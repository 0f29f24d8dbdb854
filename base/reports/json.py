"""The result as judged now, in the file's own format."""

from chipmark.base.results.model import Result


def as_json(result: Result) -> str:
    return result.model_dump_json() + "\n"
