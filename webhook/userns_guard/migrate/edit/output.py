"""What `migrate edit` says of a wave."""

from collections.abc import Mapping

from click import style

from userns_guard.migrate.edit.wave import Edited
from userns_guard.migrate.plan_file import PlanEntry, Wave
from userns_guard.model.text import counted, printable, shell_words

_RESULTS = {
    "edited": ("edited", "green"),
    "there-already": ("there already", None),
    "not-edited": ("not edited", "red"),
    "not-found": ("not found", "red"),
}


def wave_results(number: int, wave: Wave, results: Mapping[PlanEntry, Edited]) -> str:
    lines = [style(printable(f"Wave {number}: {wave.name}".rstrip(": ")), bold=True)]
    for entry, (result, detail, file) in results.items():
        word, colour = _RESULTS[result]
        said = f"{detail}, in {file}" if file else detail
        lines.append(f"  {entry.target}: {style(word, colour)}" + (printable(f": {said}") if said else ""))
    return "\n".join(lines) + "\n"


def next_step(plan: str, number: int, results: Mapping[PlanEntry, Edited], *, files: int, written: bool) -> str:
    lines = []
    if files:
        lines.append("Rendered again, these workloads differ by that setting, and nothing else differs.")
        verify = f"Commit and deploy it, then run `userns-guard migrate verify {shell_words(plan)} --wave {number}`."
        lines.append(f"Changed {counted(files, 'file')}. {verify}" if written else "No file was changed (--diff).")
    else:
        lines.append("No file was changed.")
    if any(each.is_left for each in results.values()):
        lines.append(f"Edit what is left by hand, or take it out of {plan}. --wave N writes another wave.")
    return "\n" + "".join(f"{printable(line)}\n" for line in lines)
