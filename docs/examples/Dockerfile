# The build context holds requirements.txt, and a checkout of fixenv in fixenv/.
FROM python:3.12-slim
ENV PIP_NO_CACHE_DIR=1
WORKDIR /app
COPY requirements.txt .

# Install and repair in one layer: a later one would leave the broken files in the image.
# A build sees no GPU, so add those that it is for: --gpu sm_90 --driver 570.86
RUN --mount=type=bind,source=fixenv,target=/src/fixenv \
    python -m venv /opt/venv && /opt/venv/bin/pip install -r requirements.txt \
 && python -m venv /tmp/tools && /tmp/tools/bin/pip install /src/fixenv \
 && /tmp/tools/bin/fixenv repair --prefix /opt/venv --yes --discard-backup \
 && rm -r /tmp/tools

ENV PATH=/opt/venv/bin:$PATH
