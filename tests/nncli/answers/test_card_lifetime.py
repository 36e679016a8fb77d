"""Test that a model card stays right when its network has been freed."""

from nncli._api import options_for
from nncli._card import Flags, ModelCard
from nncli._model_folder import ModelFolder
from nncli._running.engines import Watching, engine_for
from support.commands import write_model


def test_an_output_s_last_layer_is_known_after_the_engine_is_unloaded(tmp_path):
    graph = "(float[1, 4] x) => (float[1, 4] y) { y = Softmax(x) }"
    folder = ModelFolder(write_model(tmp_path, graph))
    engine = engine_for(folder, None, options_for(1), "", Watching())
    card = ModelCard(engine.model, folder, Flags())
    engine.unload()
    assert card.outputs["y"].ending == "softmax"
