apiVersion: keepstep.dev/v1
kind: TrainingJob
metadata:
  name: hugging-face
spec:
  framework: PyTorch
  parameters: {steps: "300"}
  roles:
    worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: trainer
              image: keepstep/torch:dev
              command: [python, /opt/example/hugging_face.py]
