apiVersion: keepstep.dev/v1
kind: TrainingJob
metadata:
  name: horovod
spec:
  parameters: {steps: "1000"}
  roles:
    worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: trainer
              image: keepstep/horovod:dev
              command: [python, /opt/example/horovod_launch.py, python, /opt/example/with_horovod.py]
