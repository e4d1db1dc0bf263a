# The script of fashion-mnist.yaml, trained asynchronously and scored by an evaluator.
apiVersion: keepstep.dev/v1
kind: TrainingJob
metadata:
  name: fashion-ps
spec:
  parameters: {epochs: "4"}
  objective: {metric: val_loss, goal: Minimize}
  roles:
    chief:
      template: &template
        spec:
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: trainer
              image: keepstep/worker:dev
              command: [python, /opt/keepstep/examples/fashion_mnist.py]
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
    worker: {replicas: 3, template: *template}
    ps: {replicas: 2, template: *template}
    evaluator: {template: *template}
