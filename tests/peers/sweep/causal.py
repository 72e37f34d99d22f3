"""Puts a tiny model of each causal type that has no family here through `tg.models`, beside the real transformers.

python tests/peers/sweep/causal.py [MODEL_TYPE...]
"""

import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import tiny
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import tapegrad as tg
from tapegrad._language.models.families import model_types
from tapegrad._language.models.kinds import architecture_of
from tapegrad._language.models.layout import Rows

TIME = 20


def logits_of(network, ids):
    with torch.no_grad():
        return network(input_ids=torch.tensor(ids), use_cache=False).logits.numpy()


def reloaded(folder):
    network, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not report["missing_keys"] and not report["unexpected_keys"], report
    return network


def saved(kind, folder):
    """Some ids, and their logits by a model that is now in the folder, in bfloat16. None if PyTorch runs none."""
    for shrinking in range(3):
        try:
            config = transformers.AutoConfig.for_model(kind)
            tiny.shrink(config, tiny.SHRINKINGS[shrinking])
            if hasattr(config, "is_decoder"):
                config.is_decoder = True
            with torch.device("meta"):
                if transformers.AutoModelForCausalLM.from_config(config).num_parameters() > tiny.MOST_WEIGHTS // 4:
                    continue
            torch.manual_seed(0)
            network = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
            for weight in network.parameters():
                weight.data += 0.03 * torch.randn_like(weight)
            network.to(torch.bfloat16).save_pretrained(folder)
            ids = np.random.default_rng(0).integers(3, min(800, network.config.get_text_config().vocab_size), (2, TIME))
            if np.isfinite(logits := logits_of(reloaded(folder), ids)).all():
                return ids, logits
        except Exception:
            continue
    return None


def assert_near(found, expected, what):
    error = np.abs(found - expected).max() / np.abs(expected).max()
    assert error < 2e-4, f"{what}: off by {error:.1e}"


def gradients(model, ids):
    model.zero_grad()
    model.loss(ids[:, :-1], ids[:, 1:]).backward()
    return np.concatenate([each.grad.numpy().ravel() for each in model.parameters() if each.grad is not None])


def check(folder, ids, expected):
    """Returns what the model has to do without."""
    model, given = tg.models.load(folder / "base", frozen=True), tg.tensor(ids)
    assert_near(model(given).numpy(), expected, "logits")
    lacks = ["chunked head"] if model._tail is None else []
    lacks += [name for name, has in model._manner._asdict().items() if not has]
    lacks += [] if any(each.dtype == tg.bfloat16 for each in model.parameters()) else ["16 bits"]

    reader, (long, short) = model._reader(), ids.tolist()
    assert_near(reader.start([long[:14], short[:3]]), expected[[0, 1], [13, 2]], "prompts")
    for step in range(3):
        found = reader.extend([0, 1], [long[14 + step], short[3 + step]])
        assert_near(found, expected[[0, 1], [14 + step, 3 + step]], "cached")
    for at in range(6, 11):
        assert_near(reader.extend([1 if at == 6 else 0], [short[at]]), expected[[1], [at]], "one row left")

    architecture_of(model).cut_down(2, 64).hollow()._hidden(tg.zeros(1, 4, dtype=tg.int64), Rows(4))

    tg.models.add_lora(model, rank=2)
    plain = gradients(model, given)
    assert np.abs(plain).max() > 0
    try:
        model.activation_checkpointing = True
        assert_near(gradients(model, given), plain, "checkpointed gradients")
    except ValueError as error:
        assert "do not allow" in str(error), error
        lacks.append("checkpointing")
    model.activation_checkpointing = False
    gradients(model.train(), given)
    tg.optim.Adam([each for each in model.parameters() if each.requires_grad], lr=0.01).step()
    tg.models.save(model.eval(), folder / "merged")
    with tg.no_grad():
        assert_near(logits_of(reloaded(folder / "merged"), ids), model(given).numpy(), "export")
    return lacks


def main(kinds):
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    outcomes = Counter()
    for kind in kinds or sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.keys() - {*model_types(), "gpt-sw3"}):
        with tempfile.TemporaryDirectory() as name:
            try:
                reference = saved(kind, Path(name, "base"))
                outcome, note = ("passed", ", ".join(check(Path(name), *reference))) if reference else ("untested", "")
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                outcome = "refused" if type(error).__name__ == "InputError" else "failed"
                note = f"{str(error)[-250:]} ({Path(place.filename).name}:{place.lineno})"
                if len(kinds) == 1:
                    raise
        outcomes[outcome] += 1
        print(f"{kind:28} {outcome:9} {note}", flush=True)
    print(dict(outcomes))


if __name__ == "__main__":
    main(sys.argv[1:])
