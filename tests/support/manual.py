"""The pages of the manual, and the examples on them."""

import re
import shlex

from support.suites import ROOT

PAGES = [ROOT / "README.md", *ROOT.glob("CONTRIBUTING.md"), *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    """`page` is a path, or the name of a page in docs/."""
    path = ROOT / "docs" / f"{page}.md" if isinstance(page, str) else page
    return re.findall(rf"^```{language}\n(.*?)^```", path.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    """The arguments of each `stategrade` command, without what is optional or belongs to the shell."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    own = [re.sub(r" \[-.*?\]", "", line) for line in lines if line.startswith("stategrade ")]
    return [shlex.split(re.split(r" [>|&<]", line)[0], comments=True)[1:] for line in own]
