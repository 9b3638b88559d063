"""The self-contained HTML page."""

import base64
import json
from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined

from csifeed.studies.findings import Findings
from csifeed.studies.reporting.answer import answer
from csifeed.studies.reporting.tables import all_tables


def render_page(results: Findings, svgs: Mapping[str, bytes]) -> str:
    templates = Environment(
        loader=PackageLoader("csifeed.studies.reporting", "."),
        autoescape=True,
        undefined=StrictUndefined,
    )
    return templates.get_template("page.html").render(
        results=results,
        answer=answer(results),
        plots={name: base64.b64encode(svg).decode() for name, svg in svgs.items()},
        tables=all_tables(results),
        study=results.study and json.dumps(results.study, indent=1, ensure_ascii=False),
    )
