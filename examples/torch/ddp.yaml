apiVersion: keepstep.dev/v1
kind: TrainingJob
metadata:
  name: torch-ddp
spec:
  framework: PyTorch
  parameters: {steps: "3000"}
  roles:
    worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: trainer
              image: keepstep/torch:dev
              command: [torchrun, /opt/example/ddp.py]
