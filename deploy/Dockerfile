# One image for every node. From the repository's root: docker build -f deploy/Dockerfile -t qfleet .
FROM python:3.14-slim

# KubeRay's health probes call wget.
RUN apt-get update && apt-get install --yes --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

COPY . /opt/qfleet
RUN pip install --no-cache-dir --constraint /opt/qfleet/constraints.txt "/opt/qfleet[cluster]"

# The empty bootstrap file keeps a Ray head from asking cloud metadata addresses where it runs.
RUN useradd --create-home --uid 1000 qfleet \
    && install --directory --owner qfleet /runs /token \
    && echo '{}' > /home/qfleet/ray_bootstrap_config.yaml
USER 1000
WORKDIR /home/qfleet
ENV PATH=/opt/qfleet/deploy/bin:$PATH RAY_USAGE_STATS_ENABLED=0
CMD ["qfleet", "--help"]
