# Build from the repository's root: docker build -f trainer_image/Dockerfile .
#
# No CUDA base image is needed. The torch wheel brings the CUDA libraries, cuDNN and NCCL, the node's
# container runtime mounts the driver, and DeepSpeed imports without nvcc: it looks for a toolkit only
# when it compiles a CUDA op, and the trainer uses none.
ARG BASE_IMAGE=debian:bookworm-slim
FROM ${BASE_IMAGE} AS base

# g++, python3-dev: Triton compiles its launcher at run time.
# ibverbs-providers, libibverbs1, librdmacm1: without them NCCL silently falls back to TCP.
# The user needs a name, because torch derives cache paths from it.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates python3 python3-venv \
        g++ python3-dev ibverbs-providers libibverbs1 librdmacm1 \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/venv \
    && useradd --uid 65532 --no-create-home vft
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1

# Dependencies get a layer of their own, which is built again only when their list changes.
FROM base AS requirements
COPY pyproject.toml /
RUN python -c 'import tomllib; p = tomllib.load(open("/pyproject.toml", "rb"))["project"]; \
print(*p["dependencies"], *p["optional-dependencies"]["trainer"], sep="\n")' >/requirements.txt

FROM base
COPY --from=requirements /requirements.txt /src/
COPY constraints.txt trainer_image/build_cpu_adam.py /src/
RUN pip install -c /src/constraints.txt -r /src/requirements.txt && python /src/build_cpu_adam.py

# FlashAttention 3 is added only if its index is named. Its dependencies are here already, and without
# --no-deps pip could replace torch. It is only looked for, since loading it may need the node's driver.
ARG FLASH_ATTENTION_INDEX=
RUN if [ -n "$FLASH_ATTENTION_INDEX" ]; then \
        pip install --no-deps --only-binary=:all: --index-url "$FLASH_ATTENTION_INDEX" flash-attn-3==3.0.0 \
        && python -c 'import importlib.util, sys; \
importlib.util.find_spec("flash_attn_interface") or sys.exit("flash-attn-3 has no flash_attn_interface")'; \
    fi

COPY . /src
RUN pip install --no-deps /src

# GKE mounts the driver and nvidia-smi in /usr/local/nvidia. The base's own library path is kept, because
# NCCL finds plugins such as EFA's through it.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PATH=$PATH:/usr/local/nvidia/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
    HF_HUB_DISABLE_TELEMETRY=1
RUN case "$LD_LIBRARY_PATH:" in *::*) \
        echo "Remove the empty entry, which means the working directory, from the base's LD_LIBRARY_PATH." >&2; \
        exit 1;; \
    esac
USER 65532:65532
CMD ["vft", "--help"]
