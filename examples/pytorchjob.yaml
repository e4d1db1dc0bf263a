# For `keepstep convert`. Its image comes from `keepstep local up --torch`.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: legacy-torch
spec:
  nprocPerNode: "2"
  pytorchReplicaSpecs:
    Master: &replica
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: pytorch
              image: keepstep/torch:dev
              command: [torchrun, /opt/example/ddp.py]
              env:
                - {name: KEEPSTEP_PARAM_STEPS, value: "400"}
    Worker: *replica
