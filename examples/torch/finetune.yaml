# The pods fetch the model from the Hugging Face Hub. For GPUs, add `gpus: 1` beside replicas.
apiVersion: keepstep.dev/v1
kind: TrainingJob
metadata:
  name: finetune
spec:
  framework: PyTorch
  parameters: {steps: "300"}
  roles:
    worker:
      replicas: 2
      minReplicas: 1
      template:
        spec:
          containers:
            - name: trainer
              image: keepstep/torch:dev
              command: [python, /opt/example/finetune.py]
              env:
                - {name: HF_HOME, value: /tmp/huggingface}
