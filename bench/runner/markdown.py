"""Results as Markdown tables: one that lines up in a terminal, and compact ones for a page."""

from collections.abc import Mapping, Sequence

from .report import Backend, Result, figure, ratio_text

NOTHING = "-"


def peer_cell(result: Result) -> str:
    row = result.row
    shown = (row.against,) if row.against else (result.best(), result.best(floor=True))
    return "; ".join(
        f"{peer.name} {figure(result.peers[peer], row.workload)}"
        for peer in shown
        if peer and peer in result.peers
    )


def target_cell(result: Result) -> str:
    row, baseline = result.row, result.baseline()
    if row.target is None:
        return ""
    if not row.quote_ratio:
        return figure(None if baseline is None else baseline * row.target, row.workload)
    unit = f" {row.workload.unit}" if row.absolute else ""
    backend = f" on {row.judged_on}" if row.judged_on else ""
    floor = f", or {row.floor_target:g} of the floor" if row.floor_target else ""
    return f"{row.target:g}{unit}{backend}{floor}"


def our_figure(result: Result, column: Backend, backends: Sequence[Backend]) -> float | None:
    """The column without a back end takes the judged figure, unless that has a column too."""
    if column:
        return result.figures.get(column)
    judged = next(iter(result.figures), None)
    return None if judged and judged in backends else result.ours


def used_backends(results: Sequence[Result], backends: Sequence[Backend]) -> Sequence[Backend]:
    """Those whose columns have a figure, or all if none has."""
    used = [
        column
        for column in backends
        if any(our_figure(result, column, backends) is not None for result in results)
    ]
    return used or backends


def headings(backends: Sequence[Backend]) -> list[str]:
    ours = [backend or "gyre" for backend in backends]
    return ["Row", *ours, "Best peer", "Ratio", "Target", "Verdict"]


def cells(result: Result, backends: Sequence[Backend]) -> list[str]:
    ratio = result.quoted_ratio()
    ours = [our_figure(result, backend, backends) for backend in backends]
    texts = [
        result.row.name,
        *(figure(value, result.row.workload) for value in ours),
        peer_cell(result),
        "" if ratio is None else ratio_text(ratio),
        target_cell(result),
        result.verdict().value,
    ]
    return [text.replace("|", r"\|") for text in texts]


def joined(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def aligned_table(results: Sequence[Result], backends: Sequence[Backend]) -> str:
    lines = [headings(backends)]
    lines += [[cell or NOTHING for cell in cells(result, backends)] for result in results]
    widths = [max(map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(joined(list(map(str.ljust, line, widths))) for line in lines)


def compact_cells(result: Result, backends: Sequence[Backend]) -> list[str]:
    name, *middle, _ = cells(result, backends)
    remark = result.remark()
    return [f"`{name}`", *middle, f"**{remark}**" if result.is_lost() else remark]


def compact_table(results: Sequence[Result], backends: Sequence[Backend]) -> str:
    """Leaves out the columns that are empty."""
    lines = [headings(backends), *(compact_cells(result, backends) for result in results)]
    head, *body = zip(*(column for column in zip(*lines) if any(column[1:])))
    return "\n".join([joined(head), "|---" * len(head) + "|", *map(joined, body)])


def page(groups: Mapping[str, Sequence[Result]], backends: Sequence[Backend]) -> str:
    return "\n".join(
        f"## {name}\n\n{compact_table(results, backends)}\n" for name, results in groups.items()
    )
