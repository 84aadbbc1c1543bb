"""The tags of a scenario or a test: written as a list of words, and kept by kind."""

from typing import Any

from pydantic import BaseModel, model_validator


class Tags(BaseModel):
    """ThinkingBox takes only the domains, categories and evals that its installation lists. Here any will do."""

    labels: list[str] = []
    category: list[str] = []
    domain: str | None = None
    eval_type: str | None = None
    skip: bool = False

    @model_validator(mode="before")
    @classmethod
    def _by_kind(cls, words: Any) -> Any:
        if not isinstance(words, list):
            return words
        kinds: dict[str, Any] = {"labels": [], "category": []}
        for word in words:
            if not isinstance(word, str):
                raise ValueError(f"a tag is one word, such as domain:misc, and {word!r} is not")
            match word.lower().split(":", 1):
                case ["skip"]:
                    kinds["skip"] = True
                case ["category", name]:
                    kinds["category"].append(name)
                case ["domain" | "eval" as kind, name]:
                    kinds["domain" if kind == "domain" else "eval_type"] = name
                case _:
                    kinds["labels"].append(word)
        return kinds

    def words(self) -> list[str]:
        kinds = [("domain", self.domain), ("eval", self.eval_type), *(("category", name) for name in self.category)]
        return [*(f"{kind}:{name}" for kind, name in kinds if name), *self.labels]

    def within(self, scenario: "Tags") -> "Tags":
        """A test's, as its results carry them. ThinkingBox drops `eval`, and a scenario's categories."""
        return Tags(
            labels=scenario.labels + self.labels,
            category=self.category,
            domain=self.domain or scenario.domain,
            skip=self.skip or scenario.skip,
        )
