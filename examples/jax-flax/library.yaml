apiVersion: keepstep.dev/v1
kind: TrainingJob
metadata:
  name: flax-library
spec:
  framework: JAX
  parameters: {steps: "3000"}
  roles:
    worker:
      replicas: 2
      minReplicas: 1
      template:
        spec:
          containers:
            - name: trainer
              image: keepstep/jax:dev
              command: [python, /opt/example/library.py]
