import torch
from safetensors.torch import load_file

from imunet.nn.frontend.situation import situation_tracks
from imunet.nn.memory import Memory
from imunet.simulate.carriage import RIDING
from imunet.train.situation.__main__ import main
from imunet.train.situation.data import simulated_rows


def test_the_command_makes_weights_that_tell_a_run_from_a_drive(tmp_path):
    output = tmp_path / "situation.safetensors"
    main(["--data.hours=2", "--trainer.max_steps=20", f"--model.output={output}"])
    tracks = situation_tracks()
    tracks.load_state_dict(load_file(output))
    for name in ("calm", "running"):
        signals, situations = simulated_rows(name, (99,))
        for track in tracks.values():
            with torch.no_grad():
                riding = track(signals, Memory())[..., RIDING] > 0.5
            assert (riding == (situations == RIDING)).float().mean() > 0.8
