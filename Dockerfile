# One recipe for both algorithms; build.sh sets the arguments. BASE needs Python 3.14 as python3, with venv.
ARG BASE=python:3.14-slim-trixie

FROM ${BASE} AS libraries
ARG REQUIREMENTS=requirements.txt
ARG PIP_NO_INDEX=false
# The second pattern matches only when build.sh --wheels has put wheels into the context.
COPY requirements*.txt *.whl /wheels/
RUN python3 -m venv /opt/venv \
 && /opt/venv/bin/pip install --quiet --no-cache-dir --no-compile --find-links /wheels -r /wheels/${REQUIREMENTS}
COPY . /source
RUN /opt/venv/bin/pip install --quiet --no-cache-dir --no-deps --no-build-isolation /source \
 && sh /source/container/slim.sh /opt/venv

FROM ${BASE}
# Python's official images hold no byte code, so every job would compile the standard library anew.
RUN python3 -c "import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path('stdlib'), quiet=2)"
ARG TASK=mitosis
ARG API=exec
# Buildah's cache sees arguments in RUN but not in ENV, so without this step both tasks would get one image.
RUN echo "${TASK} ${API}" >/etc/metaphase-image \
 && useradd --uid 1000 --no-create-home algorithm \
 && install -d -o algorithm /input /output
ENV PATH=/opt/venv/bin:/usr/local/bin:/usr/bin:/bin LANG=C.UTF-8 METAPHASE_TASK=${TASK} METAPHASE_API=${API}
LABEL org.grand-challenge.api-method=${API}
USER 1000
ENTRYPOINT ["/opt/venv/bin/python", "/opt/app/process.py"]
COPY --chmod=755 process.py /opt/app/process.py
COPY --from=libraries /opt/venv /opt/venv
