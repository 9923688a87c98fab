import httpx
import numpy as np
import pytest
import yaml

from routelab import Router
from routelab.core.errors import DataError, ModelError, TooLittleDataError
from routelab.gateway.model_server import ModelServer
from routelab.learn import corpus
from routelab.learn.judge import JudgeTrainer
from routelab.learn.model import LocalModel
from tests.support import cli, write_config, write_rows
from tests.tuning import patching

START = """\
providers:
  cloud: {type: openai, endpoint: "http://127.0.0.1:9/v1", key: k, models: [small, large]}
model_catalog:
  - {provider: cloud, model: small, input_cost_per_mtok: 0, output_cost_per_mtok: 1}
  - {provider: cloud, model: large, input_cost_per_mtok: 0, output_cost_per_mtok: 10}
classifiers:
  - name: forecast
    type: capability_judge
    config: {model: small}
routers:
"""
CAPABILITY = f"""{START}\
  - name: pick
    type: capability
    config:
      judge: forecast
      weak: small
      strong: large
      base_threshold: 0.5  # A guess.
"""
PREDICATE = f"""{START}\
  - name: rules
    type: policy
    config:
      rules:
        - when: {{score: {{classifier: forecast, axis: weak_correct, LABEL_AND_BOUND}}}}
          provider: cloud
          model: large
  - {{name: default, type: simple, config: {{default_provider: cloud, default_model: small}}}}
"""
CHANCES = {"greeting": (0.95, 0.95), "proof": (0.2, 0.9), "riddle": (0.05, 0.05)}


def tasks(n, seed=0):
    """Both models fail riddles, so only proofs are worth a strong call."""
    rng = np.random.default_rng(seed)
    words = [a + b + c for a in "bdgk" for b in "aeio" for c in "lmnr"]
    rows = []
    for topic in rng.choice(list(CHANCES), n):
        weak, strong = (rng.random(2) < CHANCES[topic]).tolist()
        text = f"{topic} about {' '.join(rng.choice(words, 4))}"
        rows.append({"text": text, "weak_correct": weak, "strong_correct": strong})
    return rows


def forecast(text, p_solve, name="forecast"):
    said = {"text": text, "axis": "weak_correct", "classifier": name}
    probabilities = {"yes": p_solve, "no": round(1 - p_solve, 6)}
    return said | {"verdict": "yes" if p_solve >= 0.5 else "no", "probabilities": probabilities}


@pytest.fixture
def judged(lab, tmp_path):
    """100 items in five equal kinds. Only the kinds at 0.2 and 0.6 gain from the strong model."""

    def fill(extra=lambda text, p_solve: []):
        scores = [(f"task {n}", (0.2, 0.6, 0.7, 0.8, 0.9)[n % 5]) for n in range(100)]
        outcomes = [
            {"id": text, "text": text, "weak_correct": p > 0.6, "strong_correct": True}
            for text, p in scores
        ]
        verdicts = [
            row | {"id": text} for text, p in scores for row in [forecast(text, p), *extra(text, p)]
        ]
        lab.import_(write_rows(tmp_path / "outcomes.jsonl", outcomes))
        lab.import_(write_rows(tmp_path / "verdicts.jsonl", verdicts))
        return lab

    return fill


def apply(result, config):
    patching.apply(result.snippet, config)
    return yaml.safe_load(config.read_text())


def test_a_stored_judge_gets_a_threshold_and_a_cost(judged, tmp_path):
    config = write_config(tmp_path, CAPABILITY)
    result = judged().tune_routes(config, gap=1.0)
    facts = result.to_dict()
    assert 0.6 < facts["base_threshold"] < 0.7
    assert (facts["n"], facts["strong_share"], facts["quality"]) == (100, 0.4, 1.0)
    assert facts["half_gap_share"] == pytest.approx(0.2)
    assert facts["mean_gap_recovered"] == pytest.approx(0.8)
    assert facts["cost_per_1000"] == pytest.approx(0.6 * 0.3 + 0.4 * 3)
    assert facts["baselines"]["as_configured"]["quality"] == pytest.approx(0.8)
    assert apply(result, config)["routers"][0]["config"]["base_threshold"] == result.base_threshold
    assert "# A guess." in config.read_text()
    assert "already" in judged().tune_routes(config, gap=1.0).snippet
    assert "USD" in result.plot_cost().get_xlabel()
    assert len(result.plot().get_legend().get_texts()) == 4


def test_a_cap_on_strong_calls_is_kept(judged):
    facts = judged().tune_routes(max_strong=0.3).to_dict()
    assert (facts["strong_share"], facts["gap_recovered"]) == (0.2, 0.5)
    assert facts["cost_per_1000"] is None
    assert yaml.safe_load(facts["change"])["routers"][0]["config"]["base_threshold"] == 0.4


def test_a_boundary_that_tells_something_earns_a_step(lab, tmp_path):
    outcomes, verdicts = [], []
    for n in range(60):
        text, hard = f"task {n}", n % 3 == 0
        outcomes.append({"id": n, "text": text, "weak_correct": not hard, "strong_correct": True})
        boundary = {
            "axis": "capability_boundary",
            "verdict": "unsupported" if hard else "supported",
        }
        verdicts.append(forecast(text, 0.75 if hard else 0.6) | {"id": n})
        verdicts.append({"id": n, "text": text, "classifier": "forecast"} | boundary)
    lab.import_(write_rows(tmp_path / "outcomes.jsonl", outcomes))
    lab.import_(write_rows(tmp_path / "verdicts.jsonl", verdicts))
    result = lab.tune_routes(gap=1.0)
    assert result.threshold_step == 0.1
    assert 0.55 < result.base_threshold < 0.6
    assert result.to_dict()["strong_share"] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("written", "sign", "bound"),
    [('label: "yes", lt: 0.5', "lt", 0.65), ('label: "no", gte: 0.5', "gte", 0.35)],
)
def test_a_predicate_gets_its_bound(judged, tmp_path, written, sign, bound):
    config = write_config(tmp_path, PREDICATE.replace("LABEL_AND_BOUND", written))
    result = judged().tune_routes(config, gap=1.0)
    assert result.to_dict()["cost_per_1000"] == pytest.approx(1.38)
    assert apply(result, config)["routers"][0]["config"]["rules"][0]["when"]["score"][sign] == bound


@pytest.mark.slow
def test_the_better_judge_is_recommended(judged):
    lab = judged(lambda text, p_solve: [forecast(text, 0.5, "blind")])
    result = lab.tune_routes()
    assert result.judge == "forecast"
    assert result.frame.set_index("judge")["mean_gap_recovered"]["blind"] == pytest.approx(0.5)
    assert "not shown to beat chance" in lab.tune_routes(classifiers="blind").conclusion()


def test_a_trained_judge_stands_in_and_spends_only_where_it_gains(lab, tmp_path):
    lab.import_(write_rows(tmp_path / "outcomes.jsonl", tasks(600)))
    config = write_config(tmp_path, CAPABILITY)
    result = lab.tune_routes(config, gap=0.8, train=tmp_path / "judge", encoder=None)
    assert result.to_dict()["mean_gap_recovered_low"] > 0.75
    assert apply(result, config)["classifiers"][0]["config"] == {"model_path": "judge"}

    router, model = Router.from_config(config), LocalModel.load(tmp_path / "judge")
    fresh = [row["text"] for row in tasks(150, seed=1)]
    strong = {text.split()[0] for text in fresh if router.route(text).model == "large"}
    assert strong == {"proof"}
    for topic, (weak, strong) in CHANCES.items():
        said = [model.classify(it).probabilities["yes"] for it in fresh if it.startswith(topic)]
        assert np.mean(said) == pytest.approx(1 - (1 - weak) * strong, abs=0.12)
    assert not any(model.classify(it).declined for it in ("", "Ωμέγα 漢字", "proof riddle"))


def test_the_model_server_answers_as_a_capability_judge(lab, tmp_path):
    lab.import_(write_rows(tmp_path / "outcomes.jsonl", tasks(200)))
    model = lab.tune_routes(train=tmp_path / "judge", encoder=None).model
    server = ModelServer(tmp_path / "judge", "127.0.0.1", None, None, None)
    config = write_config(tmp_path, CAPABILITY.replace("threshold: 0.5", "threshold: 0.7"))
    router = Router.from_config(config, transport=httpx.ASGITransport(server))
    for text, route in {"proof about bal": "large", "riddle about bal": "small"}.items():
        decision = router.route(text)
        p_solve = decision.classified.said_by("forecast").score_for("yes")
        assert p_solve == pytest.approx(model.classify(text).probabilities["yes"])
        assert decision.model == route


def test_repeated_noise_does_not_pass_for_skill():
    rng = np.random.default_rng(0)
    texts = [
        " ".join("".join(rng.choice(list("abcdefgh"), 5)) for _ in "abcde") for _ in range(300)
    ]
    weak = (rng.random(300) < 0.5).repeat(3)
    trainer = JudgeTrainer(np.repeat(texts, 3).tolist(), weak, np.ones(900, bool), encoder=None)
    assert abs(np.corrcoef(trainer.cross_validate(), weak)[0, 1]) < 0.17


def test_the_encoder_tells_what_words_cannot(monkeypatch, tmp_path):
    class ByFirstLetter:
        name = fingerprint = "first-letter"
        width = topic_width = 8

        def embed(self, text):
            return np.eye(8, dtype=np.float32)[ord(text[0]) % 8]

        def embed_all(self, texts, exact=True):
            return np.array([self.embed(it) for it in texts]).reshape(-1, 8)

    monkeypatch.setenv("ROUTELAB_CACHE", str(tmp_path))
    monkeypatch.setattr(corpus.Encoder, "find", lambda name: ByFirstLetter())
    texts = [chr(0x4E00 + n) for n in range(240)]
    weak = np.arange(240) % 8 < 4
    model = JudgeTrainer(texts[:200], weak[:200], np.ones(200, bool), encoder="any").train()
    assert [model.classify(it).value == "yes" for it in texts[200:]] == weak[200:].tolist()


def test_with_no_judge_one_is_tried_and_not_saved(tmp_path):
    store = ("--store", tmp_path / "store.db")
    cli("import", write_rows(tmp_path / "outcomes.jsonl", tasks(150)), *store)
    facts = cli("tune", "routes", "--encoder", "none", "--json", *store).json
    assert (facts["mode"], facts["judge"], facts["model"]) == ("outcomes", "local-judge", None)
    assert "--train" in " ".join(facts["notes"])


def test_no_gap_ends_in_no_change(lab, tmp_path):
    rows = [it | {"strong_correct": it["weak_correct"]} for it in tasks(80)]
    lab.import_(write_rows(tmp_path / "outcomes.jsonl", rows))
    result = lab.tune_routes(encoder=None)
    assert "no gap" in repr(result)
    assert not result.snippet


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"gap": 0.5, "max_strong": 0.5}, DataError, "not both"),
        ({"gap": float("nan")}, DataError, "`gap` is nan"),
        ({"max_strong": 30}, DataError, "`max_strong` is 30"),
        ({"gap": 0.5, "miss_cost": 1}, DataError, "one kind"),
        ({}, TooLittleDataError, "50 unrelated texts"),
    ],
)
def test_mistakes_are_named(lab, tmp_path, options, error, words):
    lab.import_(write_rows(tmp_path / "outcomes.jsonl", tasks(20)))
    with pytest.raises(error, match=words):
        lab.tune_routes(encoder=None, **options)


def test_a_folder_of_other_things_is_not_replaced(lab, tmp_path):
    lab.import_(write_rows(tmp_path / "outcomes.jsonl", tasks(20)))
    with pytest.raises(ModelError, match="not a routelab model"):
        lab.tune_routes(train=tmp_path)
