"""Methods on the same scenes, each with the frame length that suited it on other talkers and layouts."""

from dataclasses import dataclass

import pandas as pd

import gpusep
from scripts.markdown import markdown
from scripts.studies.study import Study, listed, microphones, with_margins

DEV_MIXTURES = 12
FRAME_OPTIONS = {"multistage": "ica_nfft", "oracle_ibm": "window_length", "oracle_wiener": "window_length"}
CONTRAST = "method.contrast=laplace,gauss"
LONGER = "method.iterations=100"  # these start from the identity, and their defaults stop early

# Xu et al. (2025), Tables 1 and 7: SDR against the image at the first microphone.
PUBLISHED = pd.DataFrame(
    [
        ("TF-GridNet", "mixtures with their sources", "16.8", "19.4"),
        ("ArrayDPS, its likeliest sample", "clean speech", "16.9", "17.4"),
        ("UNSSOR", "mixtures alone", "15.4", "15.7"),
        ("IVA with Gauss's contrast", "nothing", "13.4", "14.7"),
        ("spatial clustering", "nothing", "9.5", "11.9"),
    ],
    columns=["method", "learns from", "3", "6"],
)


@dataclass(frozen=True)
class Grid:
    """Methods that try every power of two from ``shortest`` to ``longest`` samples as their frame."""

    methods: str
    shortest: int
    longest: int
    others: str = ""

    def overrides(self) -> str:
        option = frame_option(self.methods.split(",")[0].removesuffix("_mic0"))
        frames = (2**k for k in range(self.shortest.bit_length() - 1, self.longest.bit_length()))
        return f"method={self.methods} method.{option}={','.join(map(str, frames))} {self.others}"


@dataclass(frozen=True)
class Board:
    name: str
    scene: str
    condition: str  # the column of the option that the scene sweeps
    metrics: str
    mixtures: int
    grids: list[Grid]
    untuned: str

    @property
    def dev(self) -> str:
        return f"{self.name}_dev"


PAIR = Board(
    name="pair",
    scene="scene.rt60=0.15,0.4 scene.spacing=0.05 scene.sample_rate=16000 scene.layouts=each",
    condition="rt60",
    metrics="sdr,sdr_gain,stoi",
    mixtures=60,
    grids=[
        Grid("cacgmm", 1024, 16384),
        Grid("fastica,fastmnmf,fdica,jade,joint_diag,vica", 2048, 16384),
        Grid("ar_fastmnmf,ilrma_t", 1024, 8192),
        Grid("ebs,ebs_refined,sobi", 256, 16384),
        Grid("auxiva", 2048, 16384, f"{CONTRAST} {LONGER}"),
        Grid("ilrma", 2048, 16384, LONGER),
        Grid("overiva", 2048, 16384, CONTRAST),
        Grid("online_auxiva", 1024, 16384, CONTRAST),
        Grid("multistage_mic0", 2048, 16384),
        Grid("oracle_ibm,oracle_wiener", 512, 4096),
    ],
    untuned="auto,pedersen,unprocessed",
)
SMS_WSJ = Board(
    name="sms_wsj",
    scene=f"scene=sms_wsj scene.use_mics={listed([(0, 3), (0, 2, 4), range(6)])}",
    condition="use_mics",
    metrics="sdr",
    mixtures=60,
    grids=[
        Grid("ar_fastmnmf,fastmnmf", 1024, 8192),
        Grid("ilrma_t", 1024, 16384),
        Grid("cacgmm", 512, 8192),
        Grid("auxiva", 1024, 8192, f"{CONTRAST} {LONGER}"),
        Grid("ilrma", 1024, 8192, LONGER),
        Grid("overiva", 1024, 8192, CONTRAST),
        Grid("oracle_ibm,oracle_wiener", 256, 2048),
    ],
    untuned="auto,unprocessed",
)


def frame_option(method: str) -> str:
    return FRAME_OPTIONS.get(method, "nfft")


def run(study: Study) -> None:
    for board in (SMS_WSJ, PAIR):
        dev = f"{board.scene} speech.split=dev mixtures={DEV_MIXTURES} metrics=[sdr] examples=0"
        for grid in board.grids:
            study.run(board.dev, f"{dev} {grid.overrides()}")
        if study.only is None or board.name in study.only:
            _refuse_edges(study, board)
        test = (
            f"{board.scene} speech.split=test mixtures={board.mixtures} metrics=[{board.metrics}] examples=0"
        )
        tuned = ",".join(grid.methods for grid in board.grids)
        study.run(board.name, f"{test} method={tuned} training=$RUNS/{board.dev}")
        study.run(board.name, f"{test} method={board.untuned}")


def write(study: Study) -> None:
    study.say(
        "# Leaderboard\n\nSDR is in dB against each talker's image at microphone 0, with a 95% interval that "
        "allows for shared talkers. Every mixture has two talkers of `speech.split=test` and a layout of its "
        "own. Each method is [tuned](#tuning) for each condition, on other talkers and layouts.\n\n"
        "The oracles are masks made from the true sources, on one microphone, so an array can beat them. "
        "`ilrma_t` and `ar_fastmnmf` remove reverberation, which this reference keeps."
    )
    _write_sms_wsj(study)
    _write_pair(study)
    _write_tuning(study)


def _write_sms_wsj(study: Study) -> None:
    means = _means(study, SMS_WSJ.name)
    if means[["failed", "missing", "unscored"]].any(axis=None):
        raise RuntimeError("some mixtures of sms_wsj have no score, which its table would hide")
    means["microphones"] = microphones(means)
    order = means.groupby("method")["mean"].mean().sort_values(ascending=False).index
    board = with_margins(means, ["method"], "microphones").set_index("method").loc[order].reset_index()
    note = f"{SMS_WSJ.mixtures} mixtures of 10 s at 8 kHz, by the number of microphones."
    study.table("sms_wsj", "SMS-WSJ's recipe", board, note)
    study.say(
        'These marks on SMS-WSJ itself are from Xu, Fan, Wang, Jiang and Roy Choudhury (2025), "ArrayDPS: '
        'Unsupervised Blind Speech Separation with a Diffusion Prior", Tables 1 and 7. Their talkers are '
        "WSJ's and ours are LibriSpeech's, so the table above is no replication, and the two cannot be "
        "ranked as one."
    )
    study.say(markdown(PUBLISHED))


def _write_pair(study: Study) -> None:
    note = (
        f"{PAIR.mixtures} mixtures of 5 s at 16 kHz. A failed mixture or a missing output scores as the "
        "unprocessed microphone. `ebs`, `ebs_refined` and `pedersen` were not designed for these scenes."
    )
    columns = {"penalised": "sdr", "penalised_low": "low", "penalised_high": "high"}
    means = _means(study, PAIR.name, PAIR.metrics)
    if absent := set(gpusep.list_methods()) - set(means["method"]):
        raise RuntimeError(f"give {', '.join(sorted(absent))} a grid in PAIR, or a place among its untuned")
    for rt60, rows in means.groupby("rt60"):
        others = rows.pivot(index="method", columns="metric", values="penalised")[["sdr_gain", "stoi"]]
        board = rows.query("metric == 'sdr'")[["method", *columns, "failed", "missing"]]
        board = board.rename(columns=columns).join(others, "method").sort_values("sdr", ascending=False)
        study.table(f"rt{rt60 * 1000:.0f}", f"Two microphones 5 cm apart, RT60 {rt60:g} s", board, note)
        note = "As above, in a livelier room."


def _write_tuning(study: Study) -> None:
    chosen, tried = [], []
    for board in (SMS_WSJ, PAIR):
        for out, found in ((board.name, chosen), (board.dev, tried)):
            means = _means(study, out)
            means = means[~means["method"].isin(board.untuned.split(","))]
            names = (
                microphones(means).map("SMS-WSJ, {} microphones".format)
                if board is SMS_WSJ
                else means["rt60"].map("RT60 {:g} s".format)
            )
            found.append(means.assign(condition=names, sdr=means["penalised"]))
    settings = pd.concat(chosen)
    settings["setting"] = settings["frame"].astype(str) + (", " + settings["contrast"]).fillna("")
    study.table(
        "settings",
        "Tuning",
        settings.pivot(index="method", columns="condition", values="setting").reset_index(),
        f"Each method takes the frame, in samples, and the `contrast` with the best SDR on {DEV_MIXTURES} "
        "mixtures of `speech.split=dev`. No frame is at the edge of [those tried](tried.csv), but so few "
        "mixtures cannot tell close scores apart. `auxiva` and `ilrma` run 100 iterations; all else is at "
        "its default. `auto` and `pedersen` keep their own frames, and `auto`'s defaults were chosen on "
        "`speech.split=dev` too.",
    )
    keys = ["condition", "method", "contrast", "frame"]
    study.csv("tried", pd.concat(tried)[[*keys, "sdr"]].sort_values(keys))


def _refuse_edges(study: Study, board: Board) -> None:
    """``training=`` only warns of these, and a method that its grid holds back would be ranked too low."""
    edges = []
    for (level, method), tried in _means(study, board.dev).groupby([board.condition, "method"]):
        best = tried["frame"][tried["penalised"].idxmax()]
        if best in (tried["frame"].min(), tried["frame"].max()):
            edges.append(f"{method} chose {best} with {board.condition}={level}")
    if edges:
        raise RuntimeError(f"widen the grids of {board.name}, for these are at an edge: {'; '.join(edges)}")


def _means(study: Study, out: str, metrics: str = "sdr") -> pd.DataFrame:
    table = study.load(out).query("final")
    cells = table.drop_duplicates("cell").set_index("cell")
    frames = {cell: row.get(frame_option(row["method"])) for cell, row in cells.iterrows()}
    means = gpusep.summarise(table, metrics.split(","))
    return means.assign(
        frame=means["cell"].map(frames).astype("Int64"), contrast=means["cell"].map(cells["contrast"])
    )
