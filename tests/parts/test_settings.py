"""Each setting takes effect, or is an error that names it."""

import pytest
import torch

from imunet import InputError
from imunet.models.files import read_model
from imunet.models.recognizer import Recognizer, feature_sets
from imunet.models.recognizer.settings import resolve
from imunet.train.data import DriveData
from imunet.train.recognizer import RecognizerTask

NETWORK = {"class_path": "network.Network", "init_args": {"hidden": 5}}


def built(**settings):
    task = RecognizerTask(**settings)
    task.assemble(DriveData(simulated_hours=0.5), "fit")
    return task.model


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_nearest_setting_wins(examples):
    lateral = {"features": [{"signal": "yaw", "scale": 0.1, "groups": 2}], "context": [], "past": 3, "vectors": 7}
    lateral |= {"phases": 5, "ahead": 4, "causal": {"ahead": 0.6, "kernel": "linear"}}
    heads = {"lateral": lateral, "longitudinal": {"offline": {"scorer": NETWORK}}, "still.ahead": "0.4"}
    model = built(width=12, vectors=20, kernel="poly", heads=heads)

    def svm(chain, track):
        module = chain.head(track).scorer.svm
        return module.in_features, module.num_vectors, module.kernel.name

    assert svm(model.causal, "still") == (6, 5, "poly")
    assert svm(model.causal, "longitudinal") == (12, 20, "poly")
    assert (svm(model.causal, "lateral"), svm(model.offline, "lateral")) == ((12, 7, "linear"), (12, 7, "poly"))
    assert model.offline.head("longitudinal").scorer.hidden.out_features == 5
    live = model.causal.head("lateral")
    assert live.bank.kernels.shape == (16, 1, 15 + 1 + 3)
    assert (live.scorer.projection.in_features, live.hmm.num_states) == (16, 1 + 4 * 5)
    assert (model.causal.delay("lateral"), model.offline.delay("lateral")) == (2 + 3, 2 + 20)


def test_the_offline_states_get_a_head_on_request():
    assert "state" not in Recognizer().offline.classes
    assert Recognizer(heads={"state": {"offline": {"ahead": 3}}}).layout(causal=False).state_delay == 20 + 15


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"start_from": "default", "vectors": 32}, "vectors would change"),
        ({"start_from": "default", "hmm": False}, "hmm would change"),
        ({"start_from": "default", "kalman": False}, "kalman would change"),
        ({"start_from": "default", "kernel": "poly"}, "kernel would change"),
        ({"start_from": "default", "scorer": NETWORK}, "scorer would change"),
        ({"start_from": "default", "heads": {"lateral": {"causal": {"ahead": 1}}}}, "heads.lateral.causal.ahead would"),
        ({"start_from": "default", "heads": {"state": {"offline": {}}}}, "heads.state.offline would change"),
        ({"keep_classes": True}, "keep_classes"),
        ({"scorer": NETWORK, "vectors": 32}, "vectors would reach no head"),
        ({"heads": {"lateral": {"past": 2, "causal": {"past": 1}, "offline": {"past": 3}}}}, "heads.lateral.past"),
        ({"heads": {"sideways": {"past": 2}}}, "no 'sideways'"),
        ({"heads": {"lateral": {"window": 2}}}, "no 'window'"),
        ({"heads": {"lateral": {"ahead": 0.3}}}, "heads.lateral.ahead: .* steps of 0.2"),
        ({"heads": {"lateral": {"ahead": 20}}, "crop_seconds": 20}, "crop_seconds"),
        ({"heads": {"lateral": {"phases": {"left_turn": 4}}}}, "right_turn with as many phases"),
        ({"heads": {"still": {"context": ["velocity"]}}}, "heads.still: there is no signal 'velocity'"),
        ({"kernel": "cubic"}, "kernel must be one of"),
        ({"scorer": {"class_path": "network.Network", "init_args": {"depth": 2}}}, "takes hidden"),
        ({"scorer": {"class_path": "imunet.nn.scorers.SvmScorer", "init_args": {"degree": 2}}}, "no degree"),
        ({"scorer": "absent.Network"}, "cannot import absent.Network"),
        ({"motion": NETWORK}, "not a subclass of .*MotionEstimator"),
    ],
)
def test_a_setting_that_cannot_take_effect_is_named(settings, named, examples):
    with pytest.raises(InputError, match=named):
        built(**settings)


def test_settings_beside_a_start_may_repeat_it_or_shape_a_new_head():
    start = read_model().config
    assert built(start_from="default", width=32, vectors=160, hmm=True, kalman=True).config == start
    config = resolve([], {"own": ["corner"]}, {"heads": {"own": {"vectors": 9}}}, start)
    assert config["heads"]["still"] == start["heads"]["still"]
    assert config["heads"]["own"]["offline"]["scorer"]["settings"]["vectors"] == 9


def test_a_setting_that_a_scored_model_does_not_have_is_refused():
    with pytest.raises(InputError, match="vectors"):
        RecognizerTask(vectors=32).adopt(DriveData(), read_model())


def test_a_stored_config_does_not_follow_later_defaults(monkeypatch):
    before = Recognizer().config, read_model().config
    for name in feature_sets.FEATURE_SETS:
        monkeypatch.setitem(feature_sets.FEATURE_SETS, name, feature_sets.FeatureSet(feature_sets.STILL.taps[:1], ()))
    assert Recognizer().config != before[0]
    assert (Recognizer(**before[0]).config, read_model().config) == before


def test_the_first_weights_follow_the_seed():
    def weights(seed):
        torch.manual_seed(seed)
        return torch.nn.utils.parameters_to_vector(Recognizer(width=4, vectors=4).parameters())

    assert torch.equal(weights(1), weights(1))
    assert not torch.equal(weights(1), weights(2))
