# Build from the repository's root: docker build -f operator/Dockerfile .
ARG BASE_IMAGE=debian:bookworm-slim
FROM ${BASE_IMAGE} AS base

RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates python3 python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/venv \
    && useradd --uid 65532 --no-create-home vft
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1

# Dependencies get a layer of their own, which is built again only when their list changes.
FROM base AS requirements
COPY pyproject.toml /
RUN python -c 'import tomllib; p = tomllib.load(open("/pyproject.toml", "rb"))["project"]; \
print(*p["dependencies"], *p["optional-dependencies"]["operator"], sep="\n")' >/requirements.txt

FROM base
COPY --from=requirements /requirements.txt /src/
COPY constraints.txt /src/
RUN pip install -c /src/constraints.txt -r /src/requirements.txt

COPY . /src
RUN pip install --no-deps /src

USER 65532:65532
ENTRYPOINT ["python", "-m", "vft_operator"]
