"""Altair puts a chart's JSON in a script as it is, where a name with `</script>` would end it."""

import json
import re
from dataclasses import dataclass
from typing import Any

from altair.utils.html import TEMPLATES


@dataclass(frozen=True)
class _Escaping:
    template: Any

    def render(self, *, spec: str, embed_options: str, **values: Any) -> str:
        options = json.loads(embed_options)
        if re.search("<[A-Za-z/!]", spec) and (menu := options.get("actions", True)):
            # These two entries of a chart's menu write its JSON into a new window as HTML.
            hidden = {"source": False, "compiled": False}
            options["actions"] = (menu if isinstance(menu, dict) else {}) | hidden
        values |= {"spec": spec.replace("<", r"\u003c"), "embed_options": json.dumps(options)}
        return str(self.template.render(**values))


def escape_specs() -> None:
    """The JSON means the same. A subclass would not do: layering gives Altair's own classes."""
    TEMPLATES.update({name: _Escaping(page) for name, page in TEMPLATES.items()})  # type: ignore[misc]
