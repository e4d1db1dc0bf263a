apiVersion: keepstep.dev/v1
kind: TrainingJob
metadata:
  name: jax-orbax
spec:
  framework: JAX
  parameters: {steps: "1000"}
  roles:
    worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: trainer
              image: keepstep/jax:dev
              command: [python, /opt/example/with_orbax.py]
