# One recipe for both algorithms; build.sh sets these arguments. BASE needs python3, 3.11 or later, with venv.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS libraries
ARG REQUIREMENTS=requirements.txt
ARG PIP_NO_INDEX=false
# The second pattern matches only when build.sh --wheels has put wheels into the context.
COPY requirements*.txt *.whl /wheels/
RUN python3 -m venv /opt/venv \
 && /opt/venv/bin/pip install --quiet --no-cache-dir --no-compile --find-links /wheels -r /wheels/${REQUIREMENTS}
COPY pyproject.toml README.md LICENSE /source/
COPY algorithm /source/algorithm
COPY training /source/training
COPY container/slim.sh /source/
RUN /opt/venv/bin/pip install --quiet --no-cache-dir --no-deps --no-build-isolation /source \
 && sh /source/slim.sh /opt/venv

FROM ${BASE}
COPY --from=libraries /opt/venv /opt/venv
COPY --chmod=644 process.py /opt/app/
# A container's own /output, for runs that mount nothing there. The platform supplies both folders.
RUN useradd --uid 1000 --no-create-home algorithm && install -d -o algorithm /input /output
USER 1000
WORKDIR /opt/app
ARG TASK=mitosis
ARG API=exec
ENV PATH=/opt/venv/bin:/usr/local/bin:/usr/bin:/bin LANG=C.UTF-8 METAPHASE_TASK=${TASK} METAPHASE_API=${API}
LABEL org.grand-challenge.api-method=${API}
ENTRYPOINT ["/opt/venv/bin/python", "/opt/app/process.py"]
