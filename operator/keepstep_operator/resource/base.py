"""What all models of the resource share."""

from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

Json = dict[str, Any]


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, use_attribute_docstrings=True, extra="ignore"
    )

    def to_api(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


def rule(expression: str, message: str, **options: str) -> Json:
    return {"rule": expression, "message": message, **options}


def rules(*each: Json) -> Json:
    """CEL rules, which the API server enforces at apply."""
    return {"x-kubernetes-validations": list(each)}
