"""What a campaign learns from refusals, and what it says of the cases that it could not judge."""

from collections import Counter

from graphfuzz.graph.generate.options import Generation, Menu
from graphfuzz.graph.generator import generate
from graphfuzz.oracle.support import feature_weights, suspects
from support import case_from


def test_a_nodes_features_tell_its_modes_and_its_mix_of_dtypes():
    text = """g (bool[1] x, int64[1] i) => (bool[1] y) { y = ScatterElements<reduction = "min">(x, i, x) }"""
    assert case_from(text, x=[True], i=[0]).features() == {
        "ScatterElements-18:bool",
        "ScatterElements-18:bool reduction=min",
        "ScatterElements-18:bool with bool/int64",
    }


def test_a_declined_mode_is_dropped_and_the_operator_is_not():
    def modes(steering):
        options = Generation(1, Menu.parse(["Pad"], [], ["float32"]), max_opset=7, steering=steering)
        return Counter(f for seed in range(60) for f in generate(str(seed), options).features())

    unit, mode = "Pad-2:float32", "Pad-2:float32 mode=edge"
    learned = modes(feature_weights(Counter({unit: 90}), Counter({unit: 10, mode: 10})))
    assert modes({})[mode] > 5
    assert (learned[unit], learned[mode]) == (60, 0)


def test_an_operator_that_is_mostly_declined_is_drawn_less_in_the_forms_that_were_not_tried():
    def sines(*supported):
        steering = feature_weights(Counter(supported), Counter(["Sin-7:float16", "Sin-7:float64"]))
        options = Generation(1, Menu.parse(["Sin", "Cos"], [], ["float32"]), max_opset=7, steering=steering)
        return sum("Sin-7:float32" in generate(str(seed), options).features() for seed in range(60))

    assert sines() < 10 and sines("Sin-7:float32") > 20


def test_a_refusal_that_names_no_node_is_held_against_what_has_run_least():
    case = case_from("g (float x) => (float y) { t = Neg(x) y = Abs(t) }", x=1)
    neg, absolute = "Neg-13:float32", "Abs-13:float32"
    assert suspects(case, "", Counter({neg: 900, absolute: 2})) == {absolute}
    assert suspects(case, "", Counter({absolute: 2})) == {neg}
    assert suspects(case, "Neg", Counter({neg: 900})) == {neg}


def test_the_reasons_for_not_judging_are_counted_and_shown(cli, tmp_path):
    """On onnxruntime 1.32.0."""
    menu = ("--operators", "Atan", "--dtypes", "float64")
    ran = cli("fuzz", "-b", "onnxruntime", *menu, "--cases", 3, "-j", 1, "-o", tmp_path / "run", "--json")
    ((reason, count),) = ran.json["backends"][0]["not_judged"].items()
    assert reason.startswith("unsupported: Could not find an implementation for Atan") and count == 3
    cli("report", tmp_path / "run", "--html", tmp_path / "page.html")
    assert "Could not find an implementation for Atan" in (tmp_path / "page.html").read_text()
