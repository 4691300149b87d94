"""conda-forge's Ollama and llama.cpp with a small real model, on loopback."""

import os
import shutil
import subprocess
from contextlib import contextmanager

from huggingface_hub import snapshot_download

from tests.support.programs import program, serving
from tests.support.ray_cluster import free_port
from tests.support.tiny_models import SMOL

CONTEXT_TOKENS = 256


@contextmanager
def ollama(folder):
    """Yields its address, and the GGUF file that it made of the model, which it calls `smol`."""
    port, binary = free_port(), program("ollama", "ollama")
    env = os.environ | {
        "HOME": str(folder),
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_CONTEXT_LENGTH": str(CONTEXT_TOKENS),
        # It would otherwise ask its maker's site for news.
        "OLLAMA_NO_CLOUD": "1",
        "HTTPS_PROXY": "http://127.0.0.1:9",
    }
    weights = snapshot_download(SMOL, allow_patterns=["*.json", "model.safetensors"])
    shutil.copytree(weights, folder / "weights")

    def create(name, modelfile):
        (folder / "Modelfile").write_text(modelfile)
        subprocess.run([binary, "create", name], cwd=folder, env=env, check=True, capture_output=True)

    with serving([binary, "serve"], port, folder / "ollama.log", env) as url:
        create("imported", "FROM ./weights")
        # The import does not recognise this model's way of splitting text, and would give " +" two tokens.
        imported, gguf = max(folder.glob(".ollama/models/blobs/*"), key=os.path.getsize), folder / "smol.gguf"
        repair = [program("llama.cpp", "llama-quantize"), "--override-kv", "tokenizer.ggml.pre=str:smollm"]
        subprocess.run([*repair, imported, gguf, "COPY"], check=True, capture_output=True)
        create("smol", "FROM ./smol.gguf\nPARAMETER num_thread 1\nPARAMETER repeat_penalty 1")
        yield url, gguf


def llama_cpp(gguf, folder):
    port = free_port()
    command = [
        program("llama.cpp", "llama-server"),
        "--model",
        gguf,
        "--alias",
        "smol",
        "--host",
        "127.0.0.1",
    ]
    command += ["--port", port, "--ctx-size", CONTEXT_TOKENS, "--parallel", 1, "--threads", 1]
    # Larger batches go through BLAS, which converts all the weights each time.
    command += ["--ubatch-size", 16]
    env = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    return serving(list(map(str, command)), port, folder / "llama.log", env)
