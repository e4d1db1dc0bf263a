site_name: Keepstep
site_description: Distributed TensorFlow, PyTorch and JAX on Kubernetes that survives preemption with bit-identical results
site_dir: build/site
strict: true
hooks: [docs/site_hooks.py]
exclude_docs: |
  site_hooks.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  # It would come from a CDN. codehilite colours the code when the site is built.
  highlightjs: false
extra_css: [site.css]

markdown_extensions:
  - codehilite: {noclasses: true, guess_lang: false}
  - toc: {permalink: true}

nav:
  - Start:
      - Overview: README.md
      - tutorial.md
      - concepts.md
  - "Guides: write a script":
      - guides/port-a-script.md
      - guides/data.md
      - guides/callbacks.md
      - guides/own-loop.md
      - guides/pytorch.md
      - guides/jax.md
      - guides/without-kubernetes.md
      - guides/change-a-script.md
      - guides/speed.md
      - guides/plain-scripts.md
      - guides/tfjob.md
  - "Guides: run jobs":
      - guides/run-a-job.md
      - guides/project.md
      - guides/daily-loop.md
      - guides/page.md
      - guides/checkpoints.md
      - guides/preemption.md
      - guides/elastic.md
      - guides/hangs.md
      - guides/sweeps.md
      - guides/troubleshooting.md
  - "Guides: set up a cluster":
      - guides/install.md
      - guides/upgrade.md
      - guides/storage.md
      - guides/gpus.md
      - guides/gke.md
      - guides/eks.md
      - guides/aks.md
      - guides/scheduling.md
      - guides/pods.md
      - guides/monitoring.md
      - guides/security.md
      - guides/local-cluster.md
  - Reference:
      - reference/library.md
      - reference/keras.md
      - reference/exactness.md
      - reference/cli.md
      - reference/python.md
      - reference/trainingjob.md
      - All fields: reference/fields.md
      - reference/status.md
      - reference/failures.md
      - reference/metrics.md
      - reference/operator.md
      - reference/format.md
      - reference/performance.md
      - reference/tested.md
  - Internals:
      - internals/architecture.md
      - internals/restart.md
      - internals/operator.md
      - internals/pod.md
      - internals/library.md
      - internals/shards.md
      - internals/frameworks.md
