"""A published model's LoRA step and greedy generation, in tapegrad or in transformers with peft."""

import itertools

import numpy as np


def _peer(torch, model, dtype):
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    options = {"dtype": getattr(torch, dtype), "attn_implementation": "sdpa"}
    return transformers.AutoModelForCausalLM.from_pretrained(model, **options)


def lora_step(T, model, rank, shape, dtype="float32", compiled=False, quantize=None, device="cpu", read_loss=True):
    """Forward, backward, clipping and AdamW on attention's four projections, with every position scored."""
    if T.__name__ == "tapegrad":
        network = T.models.load(model, device, frozen=True, quantize=quantize)
        network = T.models.add_lora(network, rank, targets="attention").train()
        vocabulary = network.config.vocabulary

        def loss_of(inputs, targets):
            return network.loss(inputs, targets) / targets.numel()

    else:
        import peft

        settings = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=["q_proj", "k_proj", "v_proj", "o_proj"])
        network = peft.get_peft_model(_peer(T, model, dtype), settings).to(device).train()
        vocabulary = network.config.vocab_size

        def loss_of(inputs, targets):
            logits = network(inputs, use_cache=False).logits
            return T.nn.functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())

        loss_of = T.compile(loss_of) if compiled else loss_of

    random, trained = np.random.default_rng(0), [p for p in network.parameters() if p.requires_grad]
    with T.no_grad():
        for down in trained[::2]:
            down.copy_(T.tensor(random.uniform(-1, 1, tuple(down.shape)) / np.sqrt(down.shape[1]), dtype=T.float32))
    optimizer = T.optim.AdamW(trained, lr=2e-4, fused=True)
    batches = itertools.cycle(T.tensor(random.integers(0, vocabulary, (4, shape[0], shape[1] + 1)), device=device))

    def step():
        ids = next(batches)
        loss = loss_of(ids[:, :-1], ids[:, 1:])
        loss.backward()
        T.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item() if read_loss else loss.detach()

    return step


def greedy(T, model, prompt, tokens, dtype="float32", compiled=False, quantize=None):
    """Reads the prompt and writes exactly `tokens` more, with a key-value cache. Each id is a result."""
    if T.__name__ == "tapegrad":
        network = T.models.load(model, frozen=True, quantize=quantize)
        return lambda: list(T.models.generate(network, prompt, tokens, temperature=0))

    network, ids = _peer(T, model, dtype).eval(), T.tensor([prompt])
    options = {"max_new_tokens": tokens, "do_sample": False, "eos_token_id": None, "attention_mask": T.ones_like(ids)}
    if compiled:
        network.forward, options["cache_implementation"] = T.compile(network.forward), "static"

    def step():
        with T.inference_mode():
            return network.generate(ids, **options)[0, len(prompt) :].tolist()

    return step
