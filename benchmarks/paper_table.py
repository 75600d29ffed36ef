"""Table 2 of Tyryshkina, Coraor and Nekrutenko (2019), beside what `galaxy-rf compare` gives on their own files."""

import orjson
from harness import DATA, galaxy_rf, print_markdown

FIGURES = ("random_forest_r2", *(f"deviation_forest_accuracy_{count}sd" for count in (1, 2, 3)))
PUBLISHED = {
    "bowtie2": (0.95, 0.77, 0.95, 0.99),
    "hisat2": (0.96, 0.70, 0.92, 0.96),
    "bwa_mem": (0.78, 0.71, 0.93, 0.97),
    "stringtie": (0.90, 0.68, 0.89, 0.94),
}

if __name__ == "__main__":
    tables = [DATA / "paper-tables" / f"memory_{tool}.csv" for tool in PUBLISHED]
    rows, gaps = [], []
    for (tool, published), ours in zip(
        PUBLISHED.items(), orjson.loads(galaxy_rf("compare", *tables, "--json")), strict=True
    ):
        pairs = list(zip(published, FIGURES, strict=True))
        rows.append(
            [
                tool,
                *(
                    f"{theirs:.2f} / {ours['shuffled'][name]:.2f} / {ours['time_ordered'][name]:.2f}"
                    for theirs, name in pairs
                ),
            ]
        )
        gaps += [abs(theirs - ours["shuffled"][name]) for theirs, name in pairs]
    print("Published / ours, shuffled / ours, in row order")
    print_markdown(["Tool", "r²", "Within 1 SD", "Within 2 SD", "Within 3 SD"], rows)
    print(f"The largest of the {len(gaps)} gaps is {max(gaps):.3f}.")
