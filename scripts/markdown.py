import pandas as pd

PRECISE = ("seconds", "musical_noise", "stoi", "sqc", "rt60")


def markdown(table: pd.DataFrame) -> str:
    def text(name: str, value: object) -> str:
        if pd.isna(value):
            return ""
        if not isinstance(value, float):
            return str(value)
        if name.split(" ")[0] in ("p", "p_holm"):
            return "<0.0001" if value < 1e-4 else f"{value:.4f}"
        return f"{value:.3g}" if name.startswith(PRECISE) else f"{value:z.2f}"

    names = list(map(str, table))
    rows = [list(map(text, names, row)) for row in table.astype(object).to_numpy()]
    return "\n".join(f"| {' | '.join(row)} |" for row in [names, ["---"] * len(names), *rows])
