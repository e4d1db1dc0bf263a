# Generated from keepstep_operator.resource by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: trainingsweeps.keepstep.dev
spec:
  group: keepstep.dev
  scope: Namespaced
  names:
    kind: TrainingSweep
    plural: trainingsweeps
    singular: trainingsweep
    shortNames:
    - tsw
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Active
      type: integer
      jsonPath: .status.active
    - name: Ended
      type: integer
      jsonPath: .status.ended
    - name: Total
      type: integer
      jsonPath: .status.total
    - name: Best
      type: string
      jsonPath: .status.best.job
    - name: Value
      type: string
      jsonPath: .status.best.value
    - name: Parameters
      type: string
      jsonPath: .status.best.parameters
    - name: Checkpoint
      type: string
      jsonPath: .status.best.checkpoint.url
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: A search over a TrainingJob's parameters, with a job for each trial.
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What to run.
            properties:
              template:
                properties:
                  metadata:
                    properties:
                      labels:
                        additionalProperties:
                          type: string
                        description: For each trial's job, such as Kueue's queue name.
                        type: object
                        default: {}
                      annotations:
                        additionalProperties:
                          type: string
                        description: For each trial's job.
                        type: object
                        default: {}
                    type: object
                    description: What each trial's job is marked with.
                  spec:
                    properties:
                      roles:
                        properties:
                          worker:
                            properties:
                              replicas:
                                description: How many pods play this role. 0 only beside a chief.
                                maximum: 1000
                                minimum: 0
                                type: integer
                                default: 1
                              gpus:
                                description: GPUs for each pod. Becomes the trainer container's nvidia.com/gpu limit.
                                  A chief that trains with the workers needs as many as they have.
                                maximum: 64
                                minimum: 0
                                type: integer
                                default: 0
                              template:
                                description: A pod template. The trainer is the container named trainer, else tensorflow,
                                  else the first.
                                properties:
                                  metadata:
                                    properties:
                                      labels:
                                        additionalProperties:
                                          type: string
                                        type: object
                                      annotations:
                                        additionalProperties:
                                          type: string
                                        type: object
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                  spec:
                                    properties:
                                      containers:
                                        items:
                                          properties:
                                            name:
                                              maxLength: 63
                                              type: string
                                              x-kubernetes-validations:
                                              - message: names that start with keepstep- are reserved
                                                rule: '!self.startsWith(''keepstep-'')'
                                            image:
                                              minLength: 1
                                              type: string
                                            command:
                                              items:
                                                type: string
                                              type: array
                                            args:
                                              items:
                                                type: string
                                              type: array
                                            env:
                                              items:
                                                properties:
                                                  name:
                                                    type: string
                                                  value:
                                                    type: string
                                                required:
                                                - name
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              type: array
                                            resources:
                                              properties:
                                                limits:
                                                  properties:
                                                    nvidia.com/gpu:
                                                      x-kubernetes-int-or-string: true
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                                requests:
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            securityContext:
                                              properties:
                                                runAsUser:
                                                  format: int64
                                                  type: integer
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            volumeMounts:
                                              items:
                                                properties:
                                                  name:
                                                    type: string
                                                  mountPath:
                                                    type: string
                                                required:
                                                - name
                                                - mountPath
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              type: array
                                          required:
                                          - name
                                          - image
                                          type: object
                                          x-kubernetes-preserve-unknown-fields: true
                                        maxItems: 64
                                        minItems: 1
                                        type: array
                                      initContainers:
                                        items:
                                          properties:
                                            name:
                                              maxLength: 63
                                              type: string
                                              x-kubernetes-validations:
                                              - message: names that start with keepstep- are reserved
                                                rule: '!self.startsWith(''keepstep-'')'
                                            image:
                                              minLength: 1
                                              type: string
                                            command:
                                              items:
                                                type: string
                                              type: array
                                            args:
                                              items:
                                                type: string
                                              type: array
                                            env:
                                              items:
                                                properties:
                                                  name:
                                                    type: string
                                                  value:
                                                    type: string
                                                required:
                                                - name
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              type: array
                                            resources:
                                              properties:
                                                limits:
                                                  properties:
                                                    nvidia.com/gpu:
                                                      x-kubernetes-int-or-string: true
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                                requests:
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            securityContext:
                                              properties:
                                                runAsUser:
                                                  format: int64
                                                  type: integer
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            volumeMounts:
                                              items:
                                                properties:
                                                  name:
                                                    type: string
                                                  mountPath:
                                                    type: string
                                                required:
                                                - name
                                                - mountPath
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              type: array
                                          required:
                                          - name
                                          - image
                                          type: object
                                          x-kubernetes-preserve-unknown-fields: true
                                        maxItems: 64
                                        type: array
                                      volumes:
                                        items:
                                          properties:
                                            name:
                                              maxLength: 63
                                              type: string
                                              x-kubernetes-validations:
                                              - message: names that start with keepstep- are reserved
                                                rule: '!self.startsWith(''keepstep-'') || self == ''keepstep-pod'''
                                            emptyDir:
                                              properties:
                                                medium:
                                                  type: string
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            ephemeral:
                                              properties: {}
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                          required:
                                          - name
                                          type: object
                                          x-kubernetes-preserve-unknown-fields: true
                                          x-kubernetes-validations:
                                          - message: 'keepstep-pod must be a disk of the pod''s own: use an ephemeral
                                              volume, or an emptyDir without a medium'
                                            rule: self.name != 'keepstep-pod' || has(self.ephemeral) || (has(self.emptyDir)
                                              && (!has(self.emptyDir.medium) || self.emptyDir.medium == ''))
                                        maxItems: 256
                                        type: array
                                      securityContext:
                                        properties:
                                          runAsUser:
                                            format: int64
                                            type: integer
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      terminationGracePeriodSeconds:
                                        format: int64
                                        minimum: 0
                                        type: integer
                                      restartPolicy:
                                        maxLength: 16
                                        type: string
                                        x-kubernetes-validations:
                                        - message: 'must be Never or left out: Keepstep restarts the pods'
                                          rule: self == 'Never'
                                    required:
                                    - containers
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                required:
                                - spec
                                type: object
                              minReplicas:
                                maximum: 1000
                                minimum: 1
                                type: integer
                                description: 'Makes the job elastic: it trains with as many workers as it can get,
                                  from this many to replicas. Its script must use the library.'
                            required:
                            - template
                            type: object
                            x-kubernetes-validations:
                            - fieldPath: .minReplicas
                              message: must be at most replicas
                              rule: '!has(self.minReplicas) || self.minReplicas <= self.replicas'
                            description: The pods that train. Without a chief, worker 0 is the leader.
                          chief:
                            properties:
                              replicas:
                                description: Always 1.
                                maximum: 1
                                minimum: 1
                                type: integer
                                default: 1
                              gpus:
                                description: GPUs for each pod. Becomes the trainer container's nvidia.com/gpu limit.
                                  A chief that trains with the workers needs as many as they have.
                                maximum: 64
                                minimum: 0
                                type: integer
                                default: 0
                              template:
                                description: A pod template. The trainer is the container named trainer, else tensorflow,
                                  else the first.
                                properties:
                                  metadata:
                                    properties:
                                      labels:
                                        additionalProperties:
                                          type: string
                                        type: object
                                      annotations:
                                        additionalProperties:
                                          type: string
                                        type: object
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                  spec:
                                    properties:
                                      containers:
                                        items:
                                          properties:
                                            name:
                                              maxLength: 63
                                              type: string
                                              x-kubernetes-validations:
                                              - message: names that start with keepstep- are reserved
                                                rule: '!self.startsWith(''keepstep-'')'
                                            image:
                                              minLength: 1
                                              type: string
                                            command:
                                              items:
                                                type: string
                                              type: array
                                            args:
                                              items:
                                                type: string
                                              type: array
                                            env:
                                              items:
                                                properties:
                                                  name:
                                                    type: string
                                                  value:
                                                    type: string
                                                required:
                                                - name
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              type: array
                                            resources:
                                              properties:
                                                limits:
                                                  properties:
                                                    nvidia.com/gpu:
                                                      x-kubernetes-int-or-string: true
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                                requests:
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            securityContext:
                                              properties:
                                                runAsUser:
                                                  format: int64
                                                  type: integer
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            volumeMounts:
                                              items:
                                                properties:
                                                  name:
                                                    type: string
                                                  mountPath:
                                                    type: string
                                                required:
                                                - name
                                                - mountPath
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              type: array
                                          required:
                                          - name
                                          - image
                                          type: object
                                          x-kubernetes-preserve-unknown-fields: true
                                        maxItems: 64
                                        minItems: 1
                                        type: array
                                      initContainers:
                                        items:
                                          properties:
                                            name:
                                              maxLength: 63
                                              type: string
                                              x-kubernetes-validations:
                                              - message: names that start with keepstep- are reserved
                                                rule: '!self.startsWith(''keepstep-'')'
                                            image:
                                              minLength: 1
                                              type: string
                                            command:
                                              items:
                                                type: string
                                              type: array
                                            args:
                                              items:
                                                type: string
                                              type: array
                                            env:
                                              items:
                                                properties:
                                                  name:
                                                    type: string
                                                  value:
                                                    type: string
                                                required:
                                                - name
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              type: array
                                            resources:
                                              properties:
                                                limits:
                                                  properties:
                                                    nvidia.com/gpu:
                                                      x-kubernetes-int-or-string: true
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                                requests:
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            securityContext:
                                              properties:
                                                runAsUser:
                                                  format: int64
                                                  type: integer
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            volumeMounts:
                                              items:
                                                properties:
                                                  name:
                                                    type: string
                                                  mountPath:
                                                    type: string
                                                required:
                                                - name
                                                - mountPath
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              type: array
                                          required:
                                          - name
                                          - image
                                          type: object
                                          x-kubernetes-preserve-unknown-fields: true
                                        maxItems: 64
                                        type: array
                                      volumes:
                                        items:
                                          properties:
                                            name:
                                              maxLength: 63
                                              type: string
                                              x-kubernetes-validations:
                                              - message: names that start with keepstep- are reserved
                                                rule: '!self.startsWith(''keepstep-'') || self == ''keepstep-pod'''
                                            emptyDir:
                                              properties:
                                                medium:
                                                  type: string
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            ephemeral:
                                              properties: {}
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                          required:
                                          - name
                                          type: object
                                          x-kubernetes-preserve-unknown-fields: true
                                          x-kubernetes-validations:
                                          - message: 'keepstep-pod must be a disk of the pod''s own: use an ephemeral
                                              volume, or an emptyDir without a medium'
                                            rule: self.name != 'keepstep-pod' || has(self.ephemeral) || (has(self.emptyDir)
                                              && (!has(self.emptyDir.medium) || self.emptyDir.medium == ''))
                                        maxItems: 256
                                        type: array
                                      securityContext:
                                        properties:
                                          runAsUser:
                                            format: int64
                                            type: integer
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      terminationGracePeriodSeconds:
                                        format: int64
                                        minimum: 0
                                        type: integer
                                      restartPolicy:
                                        maxLength: 16
                                        type: string
                                        x-kubernetes-validations:
                                        - message: 'must be Never or left out: Keepstep restarts the pods'
                                          rule: self == 'Never'
                                    required:
                                    - containers
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                required:
                                - spec
                                type: object
                            required:
                            - template
                            type: object
                            description: The leader. It trains with the workers, or with ps in the job coordinates
                              them.
                          ps:
                            properties:
                              replicas:
                                description: How many pods play this role.
                                maximum: 1000
                                minimum: 1
                                type: integer
                                default: 1
                              gpus:
                                description: GPUs for each pod. Becomes the trainer container's nvidia.com/gpu limit.
                                  A chief that trains with the workers needs as many as they have.
                                maximum: 64
                                minimum: 0
                                type: integer
                                default: 0
                              template:
                                description: A pod template. The trainer is the container named trainer, else tensorflow,
                                  else the first.
                                properties:
                                  metadata:
                                    properties:
                                      labels:
                                        additionalProperties:
                                          type: string
                                        type: object
                                      annotations:
                                        additionalProperties:
                                          type: string
                                        type: object
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                  spec:
                                    properties:
                                      containers:
                                        items:
                                          properties:
                                            name:
                                              maxLength: 63
                                              type: string
                                              x-kubernetes-validations:
                                              - message: names that start with keepstep- are reserved
                                                rule: '!self.startsWith(''keepstep-'')'
                                            image:
                                              minLength: 1
                                              type: string
                                            command:
                                              items:
                                                type: string
                                              type: array
                                            args:
                                              items:
                                                type: string
                                              type: array
                                            env:
                                              items:
                                                properties:
                                                  name:
                                                    type: string
                                                  value:
                                                    type: string
                                                required:
                                                - name
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              type: array
                                            resources:
                                              properties:
                                                limits:
                                                  properties:
                                                    nvidia.com/gpu:
                                                      x-kubernetes-int-or-string: true
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                                requests:
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            securityContext:
                                              properties:
                                                runAsUser:
                                                  format: int64
                                                  type: integer
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            volumeMounts:
                                              items:
                                                properties:
                                                  name:
                                                    type: string
                                                  mountPath:
                                                    type: string
                                                required:
                                                - name
                                                - mountPath
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              type: array
                                          required:
                                          - name
                                          - image
                                          type: object
                                          x-kubernetes-preserve-unknown-fields: true
                                        maxItems: 64
                                        minItems: 1
                                        type: array
                                      initContainers:
                                        items:
                                          properties:
                                            name:
                                              maxLength: 63
                                              type: string
                                              x-kubernetes-validations:
                                              - message: names that start with keepstep- are reserved
                                                rule: '!self.startsWith(''keepstep-'')'
                                            image:
                                              minLength: 1
                                              type: string
                                            command:
                                              items:
                                                type: string
                                              type: array
                                            args:
                                              items:
                                                type: string
                                              type: array
                                            env:
                                              items:
                                                properties:
                                                  name:
                                                    type: string
                                                  value:
                                                    type: string
                                                required:
                                                - name
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              type: array
                                            resources:
                                              properties:
                                                limits:
                                                  properties:
                                                    nvidia.com/gpu:
                                                      x-kubernetes-int-or-string: true
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                                requests:
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            securityContext:
                                              properties:
                                                runAsUser:
                                                  format: int64
                                                  type: integer
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            volumeMounts:
                                              items:
                                                properties:
                                                  name:
                                                    type: string
                                                  mountPath:
                                                    type: string
                                                required:
                                                - name
                                                - mountPath
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              type: array
                                          required:
                                          - name
                                          - image
                                          type: object
                                          x-kubernetes-preserve-unknown-fields: true
                                        maxItems: 64
                                        type: array
                                      volumes:
                                        items:
                                          properties:
                                            name:
                                              maxLength: 63
                                              type: string
                                              x-kubernetes-validations:
                                              - message: names that start with keepstep- are reserved
                                                rule: '!self.startsWith(''keepstep-'') || self == ''keepstep-pod'''
                                            emptyDir:
                                              properties:
                                                medium:
                                                  type: string
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            ephemeral:
                                              properties: {}
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                          required:
                                          - name
                                          type: object
                                          x-kubernetes-preserve-unknown-fields: true
                                          x-kubernetes-validations:
                                          - message: 'keepstep-pod must be a disk of the pod''s own: use an ephemeral
                                              volume, or an emptyDir without a medium'
                                            rule: self.name != 'keepstep-pod' || has(self.ephemeral) || (has(self.emptyDir)
                                              && (!has(self.emptyDir.medium) || self.emptyDir.medium == ''))
                                        maxItems: 256
                                        type: array
                                      securityContext:
                                        properties:
                                          runAsUser:
                                            format: int64
                                            type: integer
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      terminationGracePeriodSeconds:
                                        format: int64
                                        minimum: 0
                                        type: integer
                                      restartPolicy:
                                        maxLength: 16
                                        type: string
                                        x-kubernetes-validations:
                                        - message: 'must be Never or left out: Keepstep restarts the pods'
                                          rule: self == 'Never'
                                    required:
                                    - containers
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                required:
                                - spec
                                type: object
                            required:
                            - template
                            type: object
                            description: Parameter servers. With them, the job is finished when the leader is.
                          evaluator:
                            properties:
                              replicas:
                                description: Always 1.
                                maximum: 1
                                minimum: 1
                                type: integer
                                default: 1
                              gpus:
                                description: GPUs for each pod. Becomes the trainer container's nvidia.com/gpu limit.
                                  A chief that trains with the workers needs as many as they have.
                                maximum: 64
                                minimum: 0
                                type: integer
                                default: 0
                              template:
                                description: A pod template. The trainer is the container named trainer, else tensorflow,
                                  else the first.
                                properties:
                                  metadata:
                                    properties:
                                      labels:
                                        additionalProperties:
                                          type: string
                                        type: object
                                      annotations:
                                        additionalProperties:
                                          type: string
                                        type: object
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                  spec:
                                    properties:
                                      containers:
                                        items:
                                          properties:
                                            name:
                                              maxLength: 63
                                              type: string
                                              x-kubernetes-validations:
                                              - message: names that start with keepstep- are reserved
                                                rule: '!self.startsWith(''keepstep-'')'
                                            image:
                                              minLength: 1
                                              type: string
                                            command:
                                              items:
                                                type: string
                                              type: array
                                            args:
                                              items:
                                                type: string
                                              type: array
                                            env:
                                              items:
                                                properties:
                                                  name:
                                                    type: string
                                                  value:
                                                    type: string
                                                required:
                                                - name
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              type: array
                                            resources:
                                              properties:
                                                limits:
                                                  properties:
                                                    nvidia.com/gpu:
                                                      x-kubernetes-int-or-string: true
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                                requests:
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            securityContext:
                                              properties:
                                                runAsUser:
                                                  format: int64
                                                  type: integer
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            volumeMounts:
                                              items:
                                                properties:
                                                  name:
                                                    type: string
                                                  mountPath:
                                                    type: string
                                                required:
                                                - name
                                                - mountPath
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              type: array
                                          required:
                                          - name
                                          - image
                                          type: object
                                          x-kubernetes-preserve-unknown-fields: true
                                        maxItems: 64
                                        minItems: 1
                                        type: array
                                      initContainers:
                                        items:
                                          properties:
                                            name:
                                              maxLength: 63
                                              type: string
                                              x-kubernetes-validations:
                                              - message: names that start with keepstep- are reserved
                                                rule: '!self.startsWith(''keepstep-'')'
                                            image:
                                              minLength: 1
                                              type: string
                                            command:
                                              items:
                                                type: string
                                              type: array
                                            args:
                                              items:
                                                type: string
                                              type: array
                                            env:
                                              items:
                                                properties:
                                                  name:
                                                    type: string
                                                  value:
                                                    type: string
                                                required:
                                                - name
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              type: array
                                            resources:
                                              properties:
                                                limits:
                                                  properties:
                                                    nvidia.com/gpu:
                                                      x-kubernetes-int-or-string: true
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                                requests:
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            securityContext:
                                              properties:
                                                runAsUser:
                                                  format: int64
                                                  type: integer
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            volumeMounts:
                                              items:
                                                properties:
                                                  name:
                                                    type: string
                                                  mountPath:
                                                    type: string
                                                required:
                                                - name
                                                - mountPath
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              type: array
                                          required:
                                          - name
                                          - image
                                          type: object
                                          x-kubernetes-preserve-unknown-fields: true
                                        maxItems: 64
                                        type: array
                                      volumes:
                                        items:
                                          properties:
                                            name:
                                              maxLength: 63
                                              type: string
                                              x-kubernetes-validations:
                                              - message: names that start with keepstep- are reserved
                                                rule: '!self.startsWith(''keepstep-'') || self == ''keepstep-pod'''
                                            emptyDir:
                                              properties:
                                                medium:
                                                  type: string
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            ephemeral:
                                              properties: {}
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                          required:
                                          - name
                                          type: object
                                          x-kubernetes-preserve-unknown-fields: true
                                          x-kubernetes-validations:
                                          - message: 'keepstep-pod must be a disk of the pod''s own: use an ephemeral
                                              volume, or an emptyDir without a medium'
                                            rule: self.name != 'keepstep-pod' || has(self.ephemeral) || (has(self.emptyDir)
                                              && (!has(self.emptyDir.medium) || self.emptyDir.medium == ''))
                                        maxItems: 256
                                        type: array
                                      securityContext:
                                        properties:
                                          runAsUser:
                                            format: int64
                                            type: integer
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      terminationGracePeriodSeconds:
                                        format: int64
                                        minimum: 0
                                        type: integer
                                      restartPolicy:
                                        maxLength: 16
                                        type: string
                                        x-kubernetes-validations:
                                        - message: 'must be Never or left out: Keepstep restarts the pods'
                                          rule: self == 'Never'
                                    required:
                                    - containers
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                required:
                                - spec
                                type: object
                              waitSeconds:
                                description: How long the job waits for the evaluator once the trainers have finished.
                                maximum: 2147483647
                                minimum: 0
                                type: integer
                                default: 600
                            required:
                            - template
                            type: object
                            description: Scores each checkpoint. It is replaced alone, and never restarts the others.
                        required:
                        - worker
                        type: object
                        x-kubernetes-validations:
                        - message: worker and ps may have 1000 replicas together, or TF_CONFIG would pass 128 KiB
                          rule: '!has(self.ps) || self.worker.replicas + self.ps.replicas <= 1000'
                        - fieldPath: .worker.replicas
                          message: must be at least 1 without a chief. To free the pods, set spec.suspend
                          rule: self.worker.replicas > 0 || has(self.chief)
                        description: The job's pods, by role.
                      framework:
                        description: What the script trains with. With PyTorch and JAX it gets the variables by
                          which torchrun, init_process_group and jax.distributed.initialize find their peers.
                        enum:
                        - TensorFlow
                        - PyTorch
                        - JAX
                        type: string
                        default: TensorFlow
                      parameters:
                        additionalProperties:
                          maxLength: 1024
                          type: string
                        description: Text for the script, as run.parameters and as KEEPSTEP_PARAM_<NAME>. Quote
                          numbers.
                        maxProperties: 64
                        type: object
                        x-kubernetes-validations:
                        - message: names must be lower-case letters, digits and _, starting with a letter
                          rule: self.all(name, name.matches('^[a-z][a-z0-9_]{0,62}$'))
                        default: {}
                      code:
                        properties:
                          sha256:
                            description: The checksum of a gzipped tar file, which is unpacked into /workspace.
                              Unless a ConfigMap has it, it is _shared/code/<sha256>.tar.gz, beside the namespace's
                              runs in the job's storage.
                            maxLength: 64
                            pattern: ^[0-9a-f]{64}$
                            type: string
                          configMapName:
                            maxLength: 253
                            minLength: 1
                            type: string
                            description: A ConfigMap in the job's namespace that has the file as code.tar.gz.
                          requirements:
                            maxLength: 1024
                            minLength: 1
                            type: string
                            description: A requirements file of pip's within the code. It is installed once for
                              the run, on top of the image.
                          commit:
                            maxLength: 64
                            pattern: ^[0-9a-f]+$
                            type: string
                            description: 'For the record: the git commit that the code was taken from.'
                          modified:
                            type: boolean
                            description: 'For the record: the code differs from that commit.'
                          submission:
                            maxLength: 262144
                            type: string
                            description: What keepstep submit was given, as JSON, so that the job can be run again.
                        required:
                        - sha256
                        type: object
                        description: A snapshot of a project's files, as keepstep submit makes it. Every attempt
                          runs that snapshot.
                      inputs:
                        items:
                          properties:
                            name:
                              description: Its files appear in /inputs/<name>/, read-only.
                              maxLength: 63
                              pattern: ^[A-Za-z0-9][A-Za-z0-9_.-]*$
                              type: string
                            url:
                              description: 'An object or a folder: s3://bucket/path, gs://bucket/path or az://account/container/path.'
                              maxLength: 1024
                              pattern: ^(s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]|gs://[a-z0-9][a-z0-9_.-]{1,220}[a-z0-9]|az://[a-z0-9]{3,24}/[a-z0-9][a-z0-9-]{1,61}[a-z0-9])(/.*)?$
                              type: string
                            storage:
                              properties:
                                url:
                                  maxLength: 512
                                  type: string
                                  description: s3://bucket/prefix, gs://bucket/prefix or az://account/container/prefix.
                                    A run lives under <prefix>/<namespace>/<run>/.
                                  x-kubernetes-validations:
                                  - message: must look like s3://bucket/prefix, gs://bucket/prefix or az://account/container/prefix,
                                      in letters, digits and _.=-
                                    rule: self.matches('^(s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]|gs://[a-z0-9][a-z0-9_.-]{1,220}[a-z0-9]|az://[a-z0-9]{3,24}/[a-z0-9][a-z0-9-]{1,61}[a-z0-9])(/[A-Za-z0-9_=-][A-Za-z0-9_.=-]*)*/?$')
                                endpoint:
                                  maxLength: 300
                                  type: string
                                  description: The server's URL. Without it, Amazon's, Google's or Azure's.
                                  x-kubernetes-validations:
                                  - message: must look like https://host or http://host:port, without a path
                                    rule: self.matches('^https?://([A-Za-z0-9_.-]+|[[][0-9A-Fa-f:]+[]])(:[0-9]{1,5})?/?$')
                                region:
                                  maxLength: 63
                                  type: string
                                  description: An S3 bucket's region. Without it, the server is asked.
                                addressing:
                                  enum:
                                  - Path
                                  - VirtualHost
                                  type: string
                                  description: Whether an S3 bucket is in the path or the host name. Without it,
                                    the path, except at Amazon.
                                caConfigMapName:
                                  maxLength: 253
                                  minLength: 1
                                  type: string
                                  description: A ConfigMap in the job's namespace whose ca.crt is trusted beside
                                    the public authorities.
                                secretName:
                                  maxLength: 253
                                  minLength: 1
                                  type: string
                                  description: A Secret in the job's namespace with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY
                                    and perhaps AWS_SESSION_TOKEN for s3://, GOOGLE_CREDENTIALS for gs://, or AZURE_STORAGE_KEY
                                    for az://. Running jobs follow its changes.
                                identity:
                                  enum:
                                  - Workload
                                  - InstanceProfile
                                  type: string
                                  description: Instead of a Secret. Workload is the identity that EKS, GKE or AKS
                                    gives the pod's service account. InstanceProfile is the role of the pod's EC2
                                    node.
                                webIdentity:
                                  properties:
                                    roleArn:
                                      description: The role to assume with a token of the pod's service account.
                                      maxLength: 2048
                                      minLength: 1
                                      type: string
                                    audience:
                                      description: The token's audience.
                                      maxLength: 253
                                      minLength: 1
                                      type: string
                                      default: sts.amazonaws.com
                                    endpoint:
                                      maxLength: 300
                                      type: string
                                      description: The STS server's URL. Without it, Amazon's in the pod's or the
                                        bucket's region.
                                      x-kubernetes-validations:
                                      - message: must look like https://host or http://host:port, without a path
                                        rule: self.matches('^https?://([A-Za-z0-9_.-]+|[[][0-9A-Fa-f:]+[]])(:[0-9]{1,5})?/?$')
                                  required:
                                  - roleArn
                                  type: object
                                  description: 'Instead of a Secret: credentials from STS, on any cluster whose
                                    tokens it trusts.'
                                volumeName:
                                  maxLength: 63
                                  minLength: 1
                                  type: string
                                  description: A volume of every role's template, instead of a bucket. All pods
                                    must see the same files in it.
                              type: object
                              x-kubernetes-validations:
                              - message: set either url or volumeName
                                rule: has(self.url) != has(self.volumeName)
                              - fieldPath: .secretName
                                message: url needs either secretName, identity or webIdentity
                                rule: '!has(self.url) || (has(self.secretName) ? 1 : 0) + (has(self.identity) ?
                                  1 : 0) + (has(self.webIdentity) ? 1 : 0) == 1'
                              - fieldPath: .url
                                message: region, addressing, webIdentity and identity InstanceProfile are only for
                                  s3://
                                rule: '!has(self.url) || self.url.startsWith(''s3://'') || !(has(self.region) ||
                                  has(self.addressing) || has(self.webIdentity) || (has(self.identity) && self.identity
                                  == ''InstanceProfile''))'
                              - fieldPath: .volumeName
                                message: takes no other field beside it
                                rule: '!has(self.volumeName) || !(has(self.endpoint) || has(self.region) || has(self.addressing)
                                  || has(self.caConfigMapName) || has(self.secretName) || has(self.identity) ||
                                  has(self.webIdentity))'
                              description: How to reach url. Without it, as this job's own storage.
                          required:
                          - name
                          - url
                          type: object
                        maxItems: 16
                        type: array
                        description: Data that is downloaded into each pod before its script starts. A run goes
                          on reading the versions that it first saw.
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      objective:
                        properties:
                          metric:
                            description: A metric that the script logs, such as val_loss.
                            maxLength: 63
                            minLength: 1
                            type: string
                          goal:
                            description: Which way is better.
                            enum:
                            - Minimize
                            - Maximize
                            type: string
                            default: Minimize
                          reportAt:
                            items:
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            maxItems: 10
                            type: array
                            description: Which of the metric's logged values go into status.measurements, counted
                              from 1. An adaptive sweep sets it.
                        required:
                        - metric
                        type: object
                        description: What makes a checkpoint the best.
                      checkpoints:
                        properties:
                          run:
                            maxLength: 63
                            pattern: ^[A-Za-z0-9][A-Za-z0-9_.-]*$
                            type: string
                            description: Name an earlier job's run to continue it. Without it, the job's name and
                              part of its UID.
                          storage:
                            properties:
                              url:
                                maxLength: 512
                                type: string
                                description: s3://bucket/prefix, gs://bucket/prefix or az://account/container/prefix.
                                  A run lives under <prefix>/<namespace>/<run>/.
                                x-kubernetes-validations:
                                - message: must look like s3://bucket/prefix, gs://bucket/prefix or az://account/container/prefix,
                                    in letters, digits and _.=-
                                  rule: self.matches('^(s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]|gs://[a-z0-9][a-z0-9_.-]{1,220}[a-z0-9]|az://[a-z0-9]{3,24}/[a-z0-9][a-z0-9-]{1,61}[a-z0-9])(/[A-Za-z0-9_=-][A-Za-z0-9_.=-]*)*/?$')
                              endpoint:
                                maxLength: 300
                                type: string
                                description: The server's URL. Without it, Amazon's, Google's or Azure's.
                                x-kubernetes-validations:
                                - message: must look like https://host or http://host:port, without a path
                                  rule: self.matches('^https?://([A-Za-z0-9_.-]+|[[][0-9A-Fa-f:]+[]])(:[0-9]{1,5})?/?$')
                              region:
                                maxLength: 63
                                type: string
                                description: An S3 bucket's region. Without it, the server is asked.
                              addressing:
                                enum:
                                - Path
                                - VirtualHost
                                type: string
                                description: Whether an S3 bucket is in the path or the host name. Without it, the
                                  path, except at Amazon.
                              caConfigMapName:
                                maxLength: 253
                                minLength: 1
                                type: string
                                description: A ConfigMap in the job's namespace whose ca.crt is trusted beside the
                                  public authorities.
                              secretName:
                                maxLength: 253
                                minLength: 1
                                type: string
                                description: A Secret in the job's namespace with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY
                                  and perhaps AWS_SESSION_TOKEN for s3://, GOOGLE_CREDENTIALS for gs://, or AZURE_STORAGE_KEY
                                  for az://. Running jobs follow its changes.
                              identity:
                                enum:
                                - Workload
                                - InstanceProfile
                                type: string
                                description: Instead of a Secret. Workload is the identity that EKS, GKE or AKS
                                  gives the pod's service account. InstanceProfile is the role of the pod's EC2
                                  node.
                              webIdentity:
                                properties:
                                  roleArn:
                                    description: The role to assume with a token of the pod's service account.
                                    maxLength: 2048
                                    minLength: 1
                                    type: string
                                  audience:
                                    description: The token's audience.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                    default: sts.amazonaws.com
                                  endpoint:
                                    maxLength: 300
                                    type: string
                                    description: The STS server's URL. Without it, Amazon's in the pod's or the
                                      bucket's region.
                                    x-kubernetes-validations:
                                    - message: must look like https://host or http://host:port, without a path
                                      rule: self.matches('^https?://([A-Za-z0-9_.-]+|[[][0-9A-Fa-f:]+[]])(:[0-9]{1,5})?/?$')
                                required:
                                - roleArn
                                type: object
                                description: 'Instead of a Secret: credentials from STS, on any cluster whose tokens
                                  it trusts.'
                              volumeName:
                                maxLength: 63
                                minLength: 1
                                type: string
                                description: A volume of every role's template, instead of a bucket. All pods must
                                  see the same files in it.
                            type: object
                            x-kubernetes-validations:
                            - message: set either url or volumeName
                              rule: has(self.url) != has(self.volumeName)
                            - fieldPath: .secretName
                              message: url needs either secretName, identity or webIdentity
                              rule: '!has(self.url) || (has(self.secretName) ? 1 : 0) + (has(self.identity) ? 1
                                : 0) + (has(self.webIdentity) ? 1 : 0) == 1'
                            - fieldPath: .url
                              message: region, addressing, webIdentity and identity InstanceProfile are only for
                                s3://
                              rule: '!has(self.url) || self.url.startsWith(''s3://'') || !(has(self.region) || has(self.addressing)
                                || has(self.webIdentity) || (has(self.identity) && self.identity == ''InstanceProfile''))'
                            - fieldPath: .volumeName
                              message: takes no other field beside it
                              rule: '!has(self.volumeName) || !(has(self.endpoint) || has(self.region) || has(self.addressing)
                                || has(self.caConfigMapName) || has(self.secretName) || has(self.identity) || has(self.webIdentity))'
                            description: Where checkpoints go. Without it, the storage that Keepstep was installed
                              with.
                          everySteps:
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                            description: Save after every so many steps.
                          everySeconds:
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                            description: Save after every so many seconds. With neither interval set, Keepstep chooses
                              one.
                          keep:
                            properties:
                              last:
                                description: So many of the newest that can be resumed from.
                                maximum: 2147483647
                                minimum: 1
                                type: integer
                                default: 3
                              best:
                                description: So many of the best by the objective.
                                maximum: 2147483647
                                minimum: 1
                                type: integer
                                default: 1
                              everySteps:
                                maximum: 2147483647
                                minimum: 1
                                type: integer
                                description: The first at or after each multiple of so many steps.
                            type: object
                            description: Which checkpoints stay. The others are deleted once a newer one is committed.
                            default:
                              last: 3
                              best: 1
                        type: object
                        x-kubernetes-validations:
                        - message: set everySteps or everySeconds, not both
                          rule: '!(has(self.everySteps) && has(self.everySeconds))'
                        - fieldPath: .storage
                          message: cannot change, since the job would lose its checkpoints; create a new job
                          rule: has(self.storage) == has(oldSelf.storage) && (!has(self.storage) || self.storage
                            == oldSelf.storage)
                        - fieldPath: .run
                          message: cannot change, since the job would lose its checkpoints; create a new job
                          rule: has(self.run) == has(oldSelf.run) && (!has(self.run) || self.run == oldSelf.run)
                        description: Where and how often the job saves.
                        default:
                          keep:
                            best: 1
                            last: 3
                      warmStart:
                        properties:
                          job:
                            maxLength: 63
                            pattern: ^[a-z][-a-z0-9]*$
                            type: string
                            description: A TrainingJob in this namespace. Unless checkpoint is an id, this job waits
                              for it to succeed.
                          sweep:
                            maxLength: 63
                            pattern: ^[a-z][-a-z0-9]*$
                            type: string
                            description: A TrainingSweep in this namespace. This job waits for it to succeed, and
                              takes its status.best.
                          run:
                            maxLength: 63
                            pattern: ^[A-Za-z0-9][A-Za-z0-9_.-]*$
                            type: string
                            description: A run in this namespace.
                          url:
                            maxLength: 700
                            type: string
                            description: The URL of a run, or of one checkpoint.
                            x-kubernetes-validations:
                            - message: must look like s3://bucket/prefix, gs://bucket/prefix or az://account/container/prefix,
                                in letters, digits and _.=-
                              rule: self.matches('^(s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]|gs://[a-z0-9][a-z0-9_.-]{1,220}[a-z0-9]|az://[a-z0-9]{3,24}/[a-z0-9][a-z0-9-]{1,61}[a-z0-9])(/[A-Za-z0-9_=-][A-Za-z0-9_.=-]*)*/?$')
                          storage:
                            properties:
                              url:
                                maxLength: 512
                                type: string
                                description: s3://bucket/prefix, gs://bucket/prefix or az://account/container/prefix.
                                  A run lives under <prefix>/<namespace>/<run>/.
                                x-kubernetes-validations:
                                - message: must look like s3://bucket/prefix, gs://bucket/prefix or az://account/container/prefix,
                                    in letters, digits and _.=-
                                  rule: self.matches('^(s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]|gs://[a-z0-9][a-z0-9_.-]{1,220}[a-z0-9]|az://[a-z0-9]{3,24}/[a-z0-9][a-z0-9-]{1,61}[a-z0-9])(/[A-Za-z0-9_=-][A-Za-z0-9_.=-]*)*/?$')
                              endpoint:
                                maxLength: 300
                                type: string
                                description: The server's URL. Without it, Amazon's, Google's or Azure's.
                                x-kubernetes-validations:
                                - message: must look like https://host or http://host:port, without a path
                                  rule: self.matches('^https?://([A-Za-z0-9_.-]+|[[][0-9A-Fa-f:]+[]])(:[0-9]{1,5})?/?$')
                              region:
                                maxLength: 63
                                type: string
                                description: An S3 bucket's region. Without it, the server is asked.
                              addressing:
                                enum:
                                - Path
                                - VirtualHost
                                type: string
                                description: Whether an S3 bucket is in the path or the host name. Without it, the
                                  path, except at Amazon.
                              caConfigMapName:
                                maxLength: 253
                                minLength: 1
                                type: string
                                description: A ConfigMap in the job's namespace whose ca.crt is trusted beside the
                                  public authorities.
                              secretName:
                                maxLength: 253
                                minLength: 1
                                type: string
                                description: A Secret in the job's namespace with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY
                                  and perhaps AWS_SESSION_TOKEN for s3://, GOOGLE_CREDENTIALS for gs://, or AZURE_STORAGE_KEY
                                  for az://. Running jobs follow its changes.
                              identity:
                                enum:
                                - Workload
                                - InstanceProfile
                                type: string
                                description: Instead of a Secret. Workload is the identity that EKS, GKE or AKS
                                  gives the pod's service account. InstanceProfile is the role of the pod's EC2
                                  node.
                              webIdentity:
                                properties:
                                  roleArn:
                                    description: The role to assume with a token of the pod's service account.
                                    maxLength: 2048
                                    minLength: 1
                                    type: string
                                  audience:
                                    description: The token's audience.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                    default: sts.amazonaws.com
                                  endpoint:
                                    maxLength: 300
                                    type: string
                                    description: The STS server's URL. Without it, Amazon's in the pod's or the
                                      bucket's region.
                                    x-kubernetes-validations:
                                    - message: must look like https://host or http://host:port, without a path
                                      rule: self.matches('^https?://([A-Za-z0-9_.-]+|[[][0-9A-Fa-f:]+[]])(:[0-9]{1,5})?/?$')
                                required:
                                - roleArn
                                type: object
                                description: 'Instead of a Secret: credentials from STS, on any cluster whose tokens
                                  it trusts.'
                              volumeName:
                                maxLength: 63
                                minLength: 1
                                type: string
                                description: A volume of every role's template, instead of a bucket. All pods must
                                  see the same files in it.
                            type: object
                            x-kubernetes-validations:
                            - message: set either url or volumeName
                              rule: has(self.url) != has(self.volumeName)
                            - fieldPath: .secretName
                              message: url needs either secretName, identity or webIdentity
                              rule: '!has(self.url) || (has(self.secretName) ? 1 : 0) + (has(self.identity) ? 1
                                : 0) + (has(self.webIdentity) ? 1 : 0) == 1'
                            - fieldPath: .url
                              message: region, addressing, webIdentity and identity InstanceProfile are only for
                                s3://
                              rule: '!has(self.url) || self.url.startsWith(''s3://'') || !(has(self.region) || has(self.addressing)
                                || has(self.webIdentity) || (has(self.identity) && self.identity == ''InstanceProfile''))'
                            - fieldPath: .volumeName
                              message: takes no other field beside it
                              rule: '!has(self.volumeName) || !(has(self.endpoint) || has(self.region) || has(self.addressing)
                                || has(self.caConfigMapName) || has(self.secretName) || has(self.identity) || has(self.webIdentity))'
                            description: How to reach run or url. Without it, as this job's own storage.
                          checkpoint:
                            description: Latest, Best, or an id as `keepstep checkpoints list` shows it.
                            maxLength: 19
                            pattern: ^(Latest|Best|[0-9]{6}-[0-9]{12})$
                            type: string
                            default: Latest
                          state:
                            description: Weights takes all weights and nothing else. Matching takes those whose
                              layer name and shape match, and leaves the rest new, as for a new head. All takes
                              the whole state with its random streams.
                            enum:
                            - Weights
                            - Matching
                            - All
                            type: string
                            default: Weights
                        type: object
                        x-kubernetes-validations:
                        - message: set one of job, run and url, or sweep
                          rule: '(has(self.job) ? 1 : 0) + (has(self.run) ? 1 : 0) + (has(self.url) ? 1 : 0) + (has(self.sweep)
                            ? 1 : 0) == 1'
                        - fieldPath: .storage
                          message: a job brings its own
                          rule: '!(has(self.job) && has(self.storage))'
                        - fieldPath: .sweep
                          message: means the best trial's best checkpoint, and takes neither storage nor an id
                          rule: '!has(self.sweep) || (!has(self.storage) && self.checkpoint in [''Latest'', ''Best''])'
                        description: Another run's checkpoint to begin with, until the job has one of its own.
                      launcher:
                        description: Auto wraps the trainer's command, when it has one, in Keepstep's launcher,
                          which needs Python in the image. None leaves the command alone.
                        enum:
                        - Auto
                        - None
                        type: string
                        default: Auto
                      tfConfig:
                        description: None leaves TF_CONFIG to the template and the image, as a TFJob of one pod
                          does.
                        enum:
                        - Auto
                        - None
                        type: string
                        default: Auto
                      restartStrategy:
                        description: How a script that uses the library is restarted. InPlace keeps the pods that
                          are sound. Handover also trains on after an eviction, until the next attempt's processes
                          wait beside the running ones. Recreate replaces every pod.
                        enum:
                        - Handover
                        - InPlace
                        - Recreate
                        type: string
                        default: Handover
                      gang:
                        properties:
                          scheduler:
                            description: Volcano, or the Coscheduling plugin of scheduler-plugins. A template's
                              schedulerName is kept.
                            enum:
                            - Volcano
                            - Coscheduling
                            type: string
                          queue:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                            type: string
                            description: Volcano's queue. Without it, the one named default.
                        required:
                        - scheduler
                        type: object
                        x-kubernetes-validations:
                        - fieldPath: .queue
                          message: only Volcano has queues; for Kueue, give the job the label kueue.x-k8s.io/queue-name
                          rule: '!has(self.queue) || self.scheduler == ''Volcano'''
                        description: The scheduler that places all pods of an attempt at once, or none of them.
                      backoffLimit:
                        description: How many of its own failures the job survives. Preemptions do not count, and
                          a checkpoint well past the failures refills it.
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                        default: 3
                      suspend:
                        description: True saves the job and deletes its pods. False resumes it.
                        type: boolean
                        default: false
                      startDeadlineSeconds:
                        maximum: 2147483647
                        minimum: 1
                        type: integer
                        description: The job fails unless it trains within so long of its creation, or of the end
                          of a suspension.
                      activeDeadlineSeconds:
                        maximum: 2147483647
                        minimum: 1
                        type: integer
                        description: The job is saved and fails unless it finishes within so long, counted likewise.
                      progressDeadlineSeconds:
                        maximum: 2147483647
                        minimum: 1
                        type: integer
                        description: An attempt that makes no progress for so long leaves its Python stacks, and
                          counts as a failure.
                      hangDetection:
                        description: With Auto, a library job that stands idle for far longer than its own pace
                          is restarted, for free.
                        enum:
                        - Auto
                        - None
                        type: string
                        default: Auto
                      ttlSecondsAfterFinished:
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                        description: The job and its pods are deleted so long after it has succeeded or failed.
                          Its checkpoints stay.
                    required:
                    - roles
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .warmStart
                      message: cannot change, since its source is fixed at the first start; create a new job
                      rule: has(self.warmStart) == has(oldSelf.warmStart) && (!has(self.warmStart) || self.warmStart
                        == oldSelf.warmStart)
                    - fieldPath: .gang
                      message: cannot change, since the job's PodGroups belong to that scheduler and queue; create
                        a new job
                      rule: has(self.gang) == has(oldSelf.gang) && (!has(self.gang) || self.gang == oldSelf.gang)
                    - fieldPath: .tfConfig
                      message: 'may be None only for one worker without the launcher: remove it'
                      rule: self.tfConfig == 'Auto' || (self.launcher == 'None' && self.roles.worker.replicas ==
                        1 && !has(self.roles.chief) && !has(self.roles.ps) && !has(self.roles.evaluator))
                    - fieldPath: .roles.chief.gpus
                      message: must equal the workers' gpus, since they train together. If this chief does not train,
                        set nvidia.com/gpu in its container's limits instead, even to 0
                      rule: (!has(self.roles.chief) || has(self.roles.ps) || self.roles.worker.replicas == 0 ||
                        self.launcher == 'None' || self.roles.chief.gpus == self.roles.worker.gpus || (self.roles.chief.gpus
                        == 0 && self.roles.chief.template.spec.containers.exists(each, has(each.resources) && has(each.resources.limits)
                        && has(each.resources.limits.nvidia__dot__com__slash__gpu))) || (self.roles.worker.gpus
                        == 0 && self.roles.worker.template.spec.containers.exists(each, has(each.resources) && has(each.resources.limits)
                        && has(each.resources.limits.nvidia__dot__com__slash__gpu)))) || !(!has(oldSelf.roles.chief)
                        || has(oldSelf.roles.ps) || oldSelf.roles.worker.replicas == 0 || oldSelf.launcher == 'None'
                        || oldSelf.roles.chief.gpus == oldSelf.roles.worker.gpus || (oldSelf.roles.chief.gpus ==
                        0 && oldSelf.roles.chief.template.spec.containers.exists(each, has(each.resources) && has(each.resources.limits)
                        && has(each.resources.limits.nvidia__dot__com__slash__gpu))) || (oldSelf.roles.worker.gpus
                        == 0 && oldSelf.roles.worker.template.spec.containers.exists(each, has(each.resources) &&
                        has(each.resources.limits) && has(each.resources.limits.nvidia__dot__com__slash__gpu))))
                    - fieldPath: .roles.ps
                      message: 'only TensorFlow has parameter servers: remove them, or spec.framework'
                      rule: self.framework == 'TensorFlow' || !has(self.roles.ps)
                    - fieldPath: .code
                      message: 'needs the launcher, which unpacks it: remove launcher'
                      rule: '!has(self.code) || self.launcher == ''Auto'''
                    - fieldPath: .roles.worker.minReplicas
                      message: cannot be used with ps, since only synchronous jobs resize
                      rule: '!has(self.roles.worker.minReplicas) || !has(self.roles.ps)'
                    - fieldPath: .roles.worker.minReplicas
                      message: 'cannot be used with a chief, since any worker may be lost: remove the chief'
                      rule: '!has(self.roles.worker.minReplicas) || !has(self.roles.chief)'
                    - fieldPath: .roles.worker.minReplicas
                      message: cannot be used with gang, which places all pods or none
                      rule: '!has(self.roles.worker.minReplicas) || !has(self.gang)'
                    - fieldPath: .roles.worker.minReplicas
                      message: 'needs the launcher, which resizes the job: remove launcher'
                      rule: '!has(self.roles.worker.minReplicas) || self.launcher == ''Auto'''
                    - fieldPath: .roles.worker.minReplicas
                      message: cannot be used with restartStrategy Recreate, since a resize keeps the pods that
                        stay
                      rule: '!has(self.roles.worker.minReplicas) || self.restartStrategy != ''Recreate'''
                    - fieldPath: .checkpoints.storage.volumeName
                      message: must name a volume of the worker's template that outlives the pod, so no emptyDir
                      rule: '!has(self.roles.worker) || !has(self.checkpoints.storage) || !has(self.checkpoints.storage.volumeName)
                        || (has(self.roles.worker.template.spec.volumes) && self.roles.worker.template.spec.volumes.exists(each,
                        each.name == self.checkpoints.storage.volumeName && !has(each.emptyDir)))'
                    - fieldPath: .checkpoints.storage.volumeName
                      message: must name a volume of the chief's template that outlives the pod, so no emptyDir
                      rule: '!has(self.roles.chief) || !has(self.checkpoints.storage) || !has(self.checkpoints.storage.volumeName)
                        || (has(self.roles.chief.template.spec.volumes) && self.roles.chief.template.spec.volumes.exists(each,
                        each.name == self.checkpoints.storage.volumeName && !has(each.emptyDir)))'
                    - fieldPath: .checkpoints.storage.volumeName
                      message: must name a volume of the ps's template that outlives the pod, so no emptyDir
                      rule: '!has(self.roles.ps) || !has(self.checkpoints.storage) || !has(self.checkpoints.storage.volumeName)
                        || (has(self.roles.ps.template.spec.volumes) && self.roles.ps.template.spec.volumes.exists(each,
                        each.name == self.checkpoints.storage.volumeName && !has(each.emptyDir)))'
                    - fieldPath: .checkpoints.storage.volumeName
                      message: must name a volume of the evaluator's template that outlives the pod, so no emptyDir
                      rule: '!has(self.roles.evaluator) || !has(self.checkpoints.storage) || !has(self.checkpoints.storage.volumeName)
                        || (has(self.roles.evaluator.template.spec.volumes) && self.roles.evaluator.template.spec.volumes.exists(each,
                        each.name == self.checkpoints.storage.volumeName && !has(each.emptyDir)))'
                    description: A TrainingJob's spec. Each trial adds its own parameters, and takes the sweep's
                      objective.
                required:
                - spec
                type: object
                x-kubernetes-validations:
                - fieldPath: .spec.checkpoints.run
                  message: must be left out, since each trial has a run of its own
                  rule: '!has(self.spec.checkpoints.run)'
                - fieldPath: .spec.suspend
                  message: set the sweep's own suspend instead
                  rule: '!self.spec.suspend'
                description: The job that each trial is. An edit reaches only the trials that have not begun.
              space:
                additionalProperties:
                  properties:
                    values:
                      items:
                        maxLength: 128
                        type: string
                      maxItems: 256
                      minItems: 1
                      type: array
                      description: A list of texts. Quote numbers.
                      x-kubernetes-list-type: set
                    linear:
                      properties:
                        min:
                          description: The least value.
                          maximum: 1.0e+18
                          minimum: -1.0e+18
                          type: number
                        max:
                          description: The greatest value.
                          maximum: 1.0e+18
                          minimum: -1.0e+18
                          type: number
                        points:
                          maximum: 256
                          minimum: 2
                          type: integer
                          description: Only so many evenly spaced values, both ends included. A grid needs it.
                      required:
                      - min
                      - max
                      type: object
                      x-kubernetes-validations:
                      - message: min must be below max
                        rule: self.min < self.max
                      description: A range of numbers.
                    log:
                      properties:
                        min:
                          description: The least value.
                          maximum: 1.0e+18
                          minimum: -1.0e+18
                          type: number
                        max:
                          description: The greatest value.
                          maximum: 1.0e+18
                          minimum: -1.0e+18
                          type: number
                        points:
                          maximum: 256
                          minimum: 2
                          type: integer
                          description: Only so many evenly spaced values, both ends included. A grid needs it.
                      required:
                      - min
                      - max
                      type: object
                      x-kubernetes-validations:
                      - message: min must be below max
                        rule: self.min < self.max
                      - message: min must be above 0 on a logarithmic scale
                        rule: self.min > 0.0
                      description: A range of numbers in which each power of ten counts alike.
                    integer:
                      properties:
                        min:
                          description: The least value.
                          maximum: 2147483647
                          minimum: -2147483647
                          type: integer
                        max:
                          description: No value is greater.
                          maximum: 2147483647
                          minimum: -2147483647
                          type: integer
                        step:
                          description: Between two values.
                          maximum: 2147483647
                          minimum: 1
                          type: integer
                          default: 1
                      required:
                      - min
                      - max
                      type: object
                      x-kubernetes-validations:
                      - message: min must not be above max
                        rule: self.min <= self.max
                      description: A range of whole numbers.
                  type: object
                  x-kubernetes-validations:
                  - message: set one of values, linear, log and integer
                    rule: '(has(self.values) ? 1 : 0) + (has(self.linear) ? 1 : 0) + (has(self.log) ? 1 : 0) + (has(self.integer)
                      ? 1 : 0) == 1'
                description: The parameters to search, by name.
                maxProperties: 12
                minProperties: 1
                type: object
                x-kubernetes-validations:
                - message: names must be lower-case letters, digits and _, starting with a letter
                  rule: self.all(name, name.matches('^[a-z][a-z0-9_]{0,62}$'))
              objective:
                properties:
                  metric:
                    description: A metric that the script logs, such as val_loss.
                    maxLength: 63
                    minLength: 1
                    type: string
                  goal:
                    description: Which way is better.
                    enum:
                    - Minimize
                    - Maximize
                    type: string
                    default: Minimize
                required:
                - metric
                type: object
                description: What makes a trial the best.
              method:
                description: Grid tries each combination once. Random draws them. Adaptive stops poor trials early,
                  and draws later ones near the good ones.
                enum:
                - Grid
                - Random
                - Adaptive
                type: string
                default: Random
              halving:
                properties:
                  first:
                    description: Trials are first compared when they have logged the objective so many times.
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                    default: 1
                  factor:
                    description: Of so many trials one goes on, and is compared again after so many times as many
                      logs.
                    maximum: 16
                    minimum: 2
                    type: integer
                    default: 3
                type: object
                description: When Adaptive compares trials.
              maxTrials:
                maximum: 256
                minimum: 1
                type: integer
                description: How many trials to run, unless the space has fewer combinations. A grid needs none.
              parallelism:
                description: How many trials may be under way at once.
                maximum: 256
                minimum: 1
                type: integer
                default: 1
              seed:
                description: Decides the draws.
                maximum: 2147483647
                minimum: 0
                type: integer
                default: 0
              suspend:
                description: True suspends the trials and begins no more. False resumes them.
                type: boolean
                default: false
            required:
            - template
            - space
            - objective
            type: object
            x-kubernetes-validations:
            - fieldPath: .space
              message: in a grid, each linear and log range needs points
              rule: 'self.method != ''Grid'' || self.space.all(name, (has(self.space[name].values) ? size(self.space[name].values)
                : has(self.space[name].integer) ? (self.space[name].integer.max - self.space[name].integer.min)
                / self.space[name].integer.step + 1 : has(self.space[name].linear) && has(self.space[name].linear.points)
                ? self.space[name].linear.points : has(self.space[name].log) && has(self.space[name].log.points)
                ? self.space[name].log.points : 0) != 0)'
            - fieldPath: .space
              message: the grid has more combinations than maxTrials, or than the limit of 256 trials
              rule: 'self.method != ''Grid'' || [self.space.map(name, double((has(self.space[name].values) ? size(self.space[name].values)
                : has(self.space[name].integer) ? (self.space[name].integer.max - self.space[name].integer.min)
                / self.space[name].integer.step + 1 : has(self.space[name].linear) && has(self.space[name].linear.points)
                ? self.space[name].linear.points : has(self.space[name].log) && has(self.space[name].log.points)
                ? self.space[name].log.points : 0)))].all(each, (size(each) > 0 ? each[0] : 1.0) * (size(each) >
                1 ? each[1] : 1.0) * (size(each) > 2 ? each[2] : 1.0) * (size(each) > 3 ? each[3] : 1.0) * (size(each)
                > 4 ? each[4] : 1.0) * (size(each) > 5 ? each[5] : 1.0) * (size(each) > 6 ? each[6] : 1.0) * (size(each)
                > 7 ? each[7] : 1.0) * (size(each) > 8 ? each[8] : 1.0) * (size(each) > 9 ? each[9] : 1.0) * (size(each)
                > 10 ? each[10] : 1.0) * (size(each) > 11 ? each[11] : 1.0) <= double(has(self.maxTrials) ? self.maxTrials
                : 256))'
            - fieldPath: .maxTrials
              message: is required, except for a grid
              rule: self.method == 'Grid' || has(self.maxTrials)
            - fieldPath: .halving
              message: is only for the method Adaptive
              rule: '!has(self.halving) || self.method == ''Adaptive'''
            - fieldPath: .space
              message: a trial may have 64 parameters, those of the template included
              rule: size(self.space) + size(self.template.spec.parameters) <= 64
            - fieldPath: .template.spec.objective
              message: 'contradicts the sweep''s objective: leave it out'
              rule: '!has(self.template.spec.objective) || (self.template.spec.objective.metric == self.objective.metric
                && self.template.spec.objective.goal == self.objective.goal)'
            - fieldPath: .method
              message: cannot change, since the trials so far rest on it; create a new sweep
              rule: has(self.method) == has(oldSelf.method) && (!has(self.method) || self.method == oldSelf.method)
            - fieldPath: .space
              message: cannot change, since the trials so far rest on it; create a new sweep
              rule: has(self.space) == has(oldSelf.space) && (!has(self.space) || self.space == oldSelf.space)
            - fieldPath: .objective
              message: cannot change, since the trials so far rest on it; create a new sweep
              rule: has(self.objective) == has(oldSelf.objective) && (!has(self.objective) || self.objective ==
                oldSelf.objective)
            - fieldPath: .seed
              message: cannot change, since the trials so far rest on it; create a new sweep
              rule: has(self.seed) == has(oldSelf.seed) && (!has(self.seed) || self.seed == oldSelf.seed)
            - fieldPath: .halving
              message: cannot change, since the trials so far rest on it; create a new sweep
              rule: has(self.halving) == has(oldSelf.halving) && (!has(self.halving) || self.halving == oldSelf.halving)
          status:
            description: How it is going.
            properties:
              phase:
                description: A summary of the conditions.
                enum:
                - Pending
                - Running
                - Suspended
                - Succeeded
                - Failed
                type: string
              conditions:
                description: Running, Succeeded, Failed, Suspended, Reconciling and Stalled.
                items:
                  properties:
                    type:
                      description: Running, Succeeded, Failed, Suspended, Progressing, Checkpointing, Exact, Evaluating,
                        NoticeTooShort, FullSize, Reconciling or Stalled.
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    message:
                      description: Why, for people.
                      type: string
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this is about.
                      type: integer
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  - observedGeneration
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              notes:
                items:
                  properties:
                    topic:
                      description: Its kind, such as ScriptChanged, Objective or UnreadParameter. It is also its
                        event's reason.
                      type: string
                    subject:
                      description: What it is about. There is one note for each topic and subject.
                      type: string
                    message:
                      description: What was noticed, and what to do.
                      type: string
                    attempt:
                      type: integer
                      description: The attempt whose script said it.
                  required:
                  - topic
                  - subject
                  - message
                  type: object
                type: array
                description: What casts doubt on the winner, such as a parameter that the script never reads.
              withdrawnNotes:
                items:
                  type: string
                type: array
                description: The notes that a trial has shown not to hold, as topic/subject.
              observedGeneration:
                description: The generation of the spec that this status is about.
                type: integer
              updateTime:
                format: date-time
                type: string
                description: When this status was written.
              total:
                description: How many trials there will be.
                type: integer
              active:
                description: The trials that are under way.
                type: integer
              ended:
                description: The trials that are over, in whatever way.
                type: integer
              failed:
                description: Of those, the ones that failed.
                type: integer
              best:
                properties:
                  job:
                    description: The name of its TrainingJob.
                    type: string
                  parameters:
                    additionalProperties:
                      type: string
                    description: Its point in the space.
                    type: object
                  value:
                    description: Its best value of the objective.
                    type: string
                  checkpoint:
                    properties:
                      step:
                        description: The steps that it holds.
                        type: integer
                      url:
                        description: Its folder in the store.
                        type: string
                    required:
                    - step
                    - url
                    type: object
                    description: The checkpoint that has that value.
                required:
                - job
                - parameters
                - value
                - checkpoint
                type: object
                description: The best trial so far, of those that have neither failed nor were deleted before their
                  end.
              trials:
                description: Every trial so far. Its entry outlives its job.
                items:
                  properties:
                    number:
                      description: Counted from 1.
                      type: integer
                    job:
                      description: The name of its TrainingJob.
                      type: string
                    parameters:
                      additionalProperties:
                        type: string
                      description: Its point in the space.
                      type: object
                    state:
                      description: Pending until its job exists. Stopping and Stopped if it fell behind. Deleted
                        if its job was, before it had ended.
                      enum:
                      - Pending
                      - Running
                      - Stopping
                      - Stopped
                      - Succeeded
                      - Failed
                      - Deleted
                      type: string
                    message:
                      type: string
                      description: What it waits for, or why it ended early.
                    step:
                      type: integer
                      description: How far it has trained.
                    value:
                      type: string
                      description: Its best value of the objective.
                    checkpoint:
                      properties:
                        step:
                          description: The steps that it holds.
                          type: integer
                        url:
                          description: Its folder in the store.
                          type: string
                      required:
                      - step
                      - url
                      type: object
                      description: The checkpoint that has that value.
                    curve:
                      type: string
                      description: The objective's curve, as points of the form step=value.
                    rungs:
                      items:
                        type: string
                      type: array
                      description: Its values at each of Adaptive's comparisons so far.
                  required:
                  - number
                  - job
                  - parameters
                  type: object
                type: array
              storage:
                properties:
                  url:
                    maxLength: 512
                    type: string
                    description: s3://bucket/prefix, gs://bucket/prefix or az://account/container/prefix. A run
                      lives under <prefix>/<namespace>/<run>/.
                    x-kubernetes-validations:
                    - message: must look like s3://bucket/prefix, gs://bucket/prefix or az://account/container/prefix,
                        in letters, digits and _.=-
                      rule: self.matches('^(s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]|gs://[a-z0-9][a-z0-9_.-]{1,220}[a-z0-9]|az://[a-z0-9]{3,24}/[a-z0-9][a-z0-9-]{1,61}[a-z0-9])(/[A-Za-z0-9_=-][A-Za-z0-9_.=-]*)*/?$')
                  endpoint:
                    maxLength: 300
                    type: string
                    description: The server's URL. Without it, Amazon's, Google's or Azure's.
                    x-kubernetes-validations:
                    - message: must look like https://host or http://host:port, without a path
                      rule: self.matches('^https?://([A-Za-z0-9_.-]+|[[][0-9A-Fa-f:]+[]])(:[0-9]{1,5})?/?$')
                  region:
                    maxLength: 63
                    type: string
                    description: An S3 bucket's region. Without it, the server is asked.
                  addressing:
                    enum:
                    - Path
                    - VirtualHost
                    type: string
                    description: Whether an S3 bucket is in the path or the host name. Without it, the path, except
                      at Amazon.
                  caConfigMapName:
                    maxLength: 253
                    minLength: 1
                    type: string
                    description: A ConfigMap in the job's namespace whose ca.crt is trusted beside the public authorities.
                  secretName:
                    maxLength: 253
                    minLength: 1
                    type: string
                    description: A Secret in the job's namespace with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and
                      perhaps AWS_SESSION_TOKEN for s3://, GOOGLE_CREDENTIALS for gs://, or AZURE_STORAGE_KEY for
                      az://. Running jobs follow its changes.
                  identity:
                    enum:
                    - Workload
                    - InstanceProfile
                    type: string
                    description: Instead of a Secret. Workload is the identity that EKS, GKE or AKS gives the pod's
                      service account. InstanceProfile is the role of the pod's EC2 node.
                  webIdentity:
                    properties:
                      roleArn:
                        description: The role to assume with a token of the pod's service account.
                        maxLength: 2048
                        minLength: 1
                        type: string
                      audience:
                        description: The token's audience.
                        maxLength: 253
                        minLength: 1
                        type: string
                      endpoint:
                        maxLength: 300
                        type: string
                        description: The STS server's URL. Without it, Amazon's in the pod's or the bucket's region.
                        x-kubernetes-validations:
                        - message: must look like https://host or http://host:port, without a path
                          rule: self.matches('^https?://([A-Za-z0-9_.-]+|[[][0-9A-Fa-f:]+[]])(:[0-9]{1,5})?/?$')
                    required:
                    - roleArn
                    type: object
                    description: 'Instead of a Secret: credentials from STS, on any cluster whose tokens it trusts.'
                  volumeName:
                    maxLength: 63
                    minLength: 1
                    type: string
                    description: A volume of every role's template, instead of a bucket. All pods must see the same
                      files in it.
                type: object
                x-kubernetes-validations:
                - message: set either url or volumeName
                  rule: has(self.url) != has(self.volumeName)
                - fieldPath: .secretName
                  message: url needs either secretName, identity or webIdentity
                  rule: '!has(self.url) || (has(self.secretName) ? 1 : 0) + (has(self.identity) ? 1 : 0) + (has(self.webIdentity)
                    ? 1 : 0) == 1'
                - fieldPath: .url
                  message: region, addressing, webIdentity and identity InstanceProfile are only for s3://
                  rule: '!has(self.url) || self.url.startsWith(''s3://'') || !(has(self.region) || has(self.addressing)
                    || has(self.webIdentity) || (has(self.identity) && self.identity == ''InstanceProfile''))'
                - fieldPath: .volumeName
                  message: takes no other field beside it
                  rule: '!has(self.volumeName) || !(has(self.endpoint) || has(self.region) || has(self.addressing)
                    || has(self.caConfigMapName) || has(self.secretName) || has(self.identity) || has(self.webIdentity))'
                description: Where all trials store. Fixed at the start.
            type: object
        x-kubernetes-validations:
        - rule: size(self.metadata.name) <= 36 && self.metadata.name.matches('^[a-z][-a-z0-9]*$')
          message: 'metadata.name becomes part of host names: use at most 36 lower-case letters, digits and -, starting
            with a letter'
        - rule: has(self.status) || (!has(self.spec.template.spec.roles.chief) || has(self.spec.template.spec.roles.ps)
            || self.spec.template.spec.roles.worker.replicas == 0 || self.spec.template.spec.launcher == 'None'
            || self.spec.template.spec.roles.chief.gpus == self.spec.template.spec.roles.worker.gpus || (self.spec.template.spec.roles.chief.gpus
            == 0 && self.spec.template.spec.roles.chief.template.spec.containers.exists(each, has(each.resources)
            && has(each.resources.limits) && has(each.resources.limits.nvidia__dot__com__slash__gpu))) || (self.spec.template.spec.roles.worker.gpus
            == 0 && self.spec.template.spec.roles.worker.template.spec.containers.exists(each, has(each.resources)
            && has(each.resources.limits) && has(each.resources.limits.nvidia__dot__com__slash__gpu))))
          message: must equal the workers' gpus, since they train together. If this chief does not train, set nvidia.com/gpu
            in its container's limits instead, even to 0
          fieldPath: .spec.template.spec.roles.chief.gpus
        - rule: '!has(self.spec.template.spec.warmStart) || !has(self.spec.template.spec.warmStart.sweep) || self.spec.template.spec.warmStart.sweep
            != self.metadata.name'
          message: the trials cannot warm start from their own sweep
