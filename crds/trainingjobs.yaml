# Generated from keepstep_operator.resource by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: trainingjobs.keepstep.dev
spec:
  group: keepstep.dev
  scope: Namespaced
  names:
    kind: TrainingJob
    plural: trainingjobs
    singular: trainingjob
    shortNames:
    - tj
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.roles.worker.replicas
        statusReplicasPath: .status.workers
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Workers
      type: integer
      jsonPath: .spec.roles.worker.replicas
    - name: Step
      type: integer
      jsonPath: .status.progress.step
    - name: Loss
      type: string
      jsonPath: .status.progress.metrics.loss
    - name: Checkpoint
      type: integer
      jsonPath: .status.checkpoint.step
    - name: Restarts
      type: integer
      jsonPath: .status.restarts
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: A distributed training run that resumes after it loses a pod.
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
                        description: GPUs for each pod. Becomes the trainer container's nvidia.com/gpu limit. A
                          chief that trains with the workers needs as many as they have.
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
                                  - message: 'keepstep-pod must be a disk of the pod''s own: use an ephemeral volume,
                                      or an emptyDir without a medium'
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
                        description: 'Makes the job elastic: it trains with as many workers as it can get, from
                          this many to replicas. Its script must use the library.'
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
                        description: GPUs for each pod. Becomes the trainer container's nvidia.com/gpu limit. A
                          chief that trains with the workers needs as many as they have.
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
                                  - message: 'keepstep-pod must be a disk of the pod''s own: use an ephemeral volume,
                                      or an emptyDir without a medium'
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
                    description: The leader. It trains with the workers, or with ps in the job coordinates them.
                  ps:
                    properties:
                      replicas:
                        description: How many pods play this role.
                        maximum: 1000
                        minimum: 1
                        type: integer
                        default: 1
                      gpus:
                        description: GPUs for each pod. Becomes the trainer container's nvidia.com/gpu limit. A
                          chief that trains with the workers needs as many as they have.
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
                                  - message: 'keepstep-pod must be a disk of the pod''s own: use an ephemeral volume,
                                      or an emptyDir without a medium'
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
                        description: GPUs for each pod. Becomes the trainer container's nvidia.com/gpu limit. A
                          chief that trains with the workers needs as many as they have.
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
                                  - message: 'keepstep-pod must be a disk of the pod''s own: use an ephemeral volume,
                                      or an emptyDir without a medium'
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
                description: What the script trains with. With PyTorch and JAX it gets the variables by which torchrun,
                  init_process_group and jax.distributed.initialize find their peers.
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
                description: Text for the script, as run.parameters and as KEEPSTEP_PARAM_<NAME>. Quote numbers.
                maxProperties: 64
                type: object
                x-kubernetes-validations:
                - message: names must be lower-case letters, digits and _, starting with a letter
                  rule: self.all(name, name.matches('^[a-z][a-z0-9_]{0,62}$'))
                default: {}
              code:
                properties:
                  sha256:
                    description: The checksum of a gzipped tar file, which is unpacked into /workspace. Unless a
                      ConfigMap has it, it is _shared/code/<sha256>.tar.gz, beside the namespace's runs in the job's
                      storage.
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
                    description: A requirements file of pip's within the code. It is installed once for the run,
                      on top of the image.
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
                description: A snapshot of a project's files, as keepstep submit makes it. Every attempt runs that
                  snapshot.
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
                          description: Whether an S3 bucket is in the path or the host name. Without it, the path,
                            except at Amazon.
                        caConfigMapName:
                          maxLength: 253
                          minLength: 1
                          type: string
                          description: A ConfigMap in the job's namespace whose ca.crt is trusted beside the public
                            authorities.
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
                          description: Instead of a Secret. Workload is the identity that EKS, GKE or AKS gives
                            the pod's service account. InstanceProfile is the role of the pod's EC2 node.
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
                              description: The STS server's URL. Without it, Amazon's in the pod's or the bucket's
                                region.
                              x-kubernetes-validations:
                              - message: must look like https://host or http://host:port, without a path
                                rule: self.matches('^https?://([A-Za-z0-9_.-]+|[[][0-9A-Fa-f:]+[]])(:[0-9]{1,5})?/?$')
                          required:
                          - roleArn
                          type: object
                          description: 'Instead of a Secret: credentials from STS, on any cluster whose tokens it
                            trusts.'
                        volumeName:
                          maxLength: 63
                          minLength: 1
                          type: string
                          description: A volume of every role's template, instead of a bucket. All pods must see
                            the same files in it.
                      type: object
                      x-kubernetes-validations:
                      - message: set either url or volumeName
                        rule: has(self.url) != has(self.volumeName)
                      - fieldPath: .secretName
                        message: url needs either secretName, identity or webIdentity
                        rule: '!has(self.url) || (has(self.secretName) ? 1 : 0) + (has(self.identity) ? 1 : 0) +
                          (has(self.webIdentity) ? 1 : 0) == 1'
                      - fieldPath: .url
                        message: region, addressing, webIdentity and identity InstanceProfile are only for s3://
                        rule: '!has(self.url) || self.url.startsWith(''s3://'') || !(has(self.region) || has(self.addressing)
                          || has(self.webIdentity) || (has(self.identity) && self.identity == ''InstanceProfile''))'
                      - fieldPath: .volumeName
                        message: takes no other field beside it
                        rule: '!has(self.volumeName) || !(has(self.endpoint) || has(self.region) || has(self.addressing)
                          || has(self.caConfigMapName) || has(self.secretName) || has(self.identity) || has(self.webIdentity))'
                      description: How to reach url. Without it, as this job's own storage.
                  required:
                  - name
                  - url
                  type: object
                maxItems: 16
                type: array
                description: Data that is downloaded into each pod before its script starts. A run goes on reading
                  the versions that it first saw.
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
                    description: Which of the metric's logged values go into status.measurements, counted from 1.
                      An adaptive sweep sets it.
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
                    description: Name an earlier job's run to continue it. Without it, the job's name and part of
                      its UID.
                  storage:
                    properties:
                      url:
                        maxLength: 512
                        type: string
                        description: s3://bucket/prefix, gs://bucket/prefix or az://account/container/prefix. A
                          run lives under <prefix>/<namespace>/<run>/.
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
                        description: Whether an S3 bucket is in the path or the host name. Without it, the path,
                          except at Amazon.
                      caConfigMapName:
                        maxLength: 253
                        minLength: 1
                        type: string
                        description: A ConfigMap in the job's namespace whose ca.crt is trusted beside the public
                          authorities.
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
                        description: Instead of a Secret. Workload is the identity that EKS, GKE or AKS gives the
                          pod's service account. InstanceProfile is the role of the pod's EC2 node.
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
                            description: The STS server's URL. Without it, Amazon's in the pod's or the bucket's
                              region.
                            x-kubernetes-validations:
                            - message: must look like https://host or http://host:port, without a path
                              rule: self.matches('^https?://([A-Za-z0-9_.-]+|[[][0-9A-Fa-f:]+[]])(:[0-9]{1,5})?/?$')
                        required:
                        - roleArn
                        type: object
                        description: 'Instead of a Secret: credentials from STS, on any cluster whose tokens it
                          trusts.'
                      volumeName:
                        maxLength: 63
                        minLength: 1
                        type: string
                        description: A volume of every role's template, instead of a bucket. All pods must see the
                          same files in it.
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
                    description: Where checkpoints go. Without it, the storage that Keepstep was installed with.
                  everySteps:
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                    description: Save after every so many steps.
                  everySeconds:
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                    description: Save after every so many seconds. With neither interval set, Keepstep chooses one.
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
                  rule: has(self.storage) == has(oldSelf.storage) && (!has(self.storage) || self.storage == oldSelf.storage)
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
                    description: A TrainingJob in this namespace. Unless checkpoint is an id, this job waits for
                      it to succeed.
                  sweep:
                    maxLength: 63
                    pattern: ^[a-z][-a-z0-9]*$
                    type: string
                    description: A TrainingSweep in this namespace. This job waits for it to succeed, and takes
                      its status.best.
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
                        description: s3://bucket/prefix, gs://bucket/prefix or az://account/container/prefix. A
                          run lives under <prefix>/<namespace>/<run>/.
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
                        description: Whether an S3 bucket is in the path or the host name. Without it, the path,
                          except at Amazon.
                      caConfigMapName:
                        maxLength: 253
                        minLength: 1
                        type: string
                        description: A ConfigMap in the job's namespace whose ca.crt is trusted beside the public
                          authorities.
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
                        description: Instead of a Secret. Workload is the identity that EKS, GKE or AKS gives the
                          pod's service account. InstanceProfile is the role of the pod's EC2 node.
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
                            description: The STS server's URL. Without it, Amazon's in the pod's or the bucket's
                              region.
                            x-kubernetes-validations:
                            - message: must look like https://host or http://host:port, without a path
                              rule: self.matches('^https?://([A-Za-z0-9_.-]+|[[][0-9A-Fa-f:]+[]])(:[0-9]{1,5})?/?$')
                        required:
                        - roleArn
                        type: object
                        description: 'Instead of a Secret: credentials from STS, on any cluster whose tokens it
                          trusts.'
                      volumeName:
                        maxLength: 63
                        minLength: 1
                        type: string
                        description: A volume of every role's template, instead of a bucket. All pods must see the
                          same files in it.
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
                    description: How to reach run or url. Without it, as this job's own storage.
                  checkpoint:
                    description: Latest, Best, or an id as `keepstep checkpoints list` shows it.
                    maxLength: 19
                    pattern: ^(Latest|Best|[0-9]{6}-[0-9]{12})$
                    type: string
                    default: Latest
                  state:
                    description: Weights takes all weights and nothing else. Matching takes those whose layer name
                      and shape match, and leaves the rest new, as for a new head. All takes the whole state with
                      its random streams.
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
                description: Auto wraps the trainer's command, when it has one, in Keepstep's launcher, which needs
                  Python in the image. None leaves the command alone.
                enum:
                - Auto
                - None
                type: string
                default: Auto
              tfConfig:
                description: None leaves TF_CONFIG to the template and the image, as a TFJob of one pod does.
                enum:
                - Auto
                - None
                type: string
                default: Auto
              restartStrategy:
                description: How a script that uses the library is restarted. InPlace keeps the pods that are sound.
                  Handover also trains on after an eviction, until the next attempt's processes wait beside the
                  running ones. Recreate replaces every pod.
                enum:
                - Handover
                - InPlace
                - Recreate
                type: string
                default: Handover
              gang:
                properties:
                  scheduler:
                    description: Volcano, or the Coscheduling plugin of scheduler-plugins. A template's schedulerName
                      is kept.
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
                description: How many of its own failures the job survives. Preemptions do not count, and a checkpoint
                  well past the failures refills it.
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
                description: The job fails unless it trains within so long of its creation, or of the end of a suspension.
              activeDeadlineSeconds:
                maximum: 2147483647
                minimum: 1
                type: integer
                description: The job is saved and fails unless it finishes within so long, counted likewise.
              progressDeadlineSeconds:
                maximum: 2147483647
                minimum: 1
                type: integer
                description: An attempt that makes no progress for so long leaves its Python stacks, and counts
                  as a failure.
              hangDetection:
                description: With Auto, a library job that stands idle for far longer than its own pace is restarted,
                  for free.
                enum:
                - Auto
                - None
                type: string
                default: Auto
              ttlSecondsAfterFinished:
                maximum: 2147483647
                minimum: 0
                type: integer
                description: The job and its pods are deleted so long after it has succeeded or failed. Its checkpoints
                  stay.
            required:
            - roles
            type: object
            x-kubernetes-validations:
            - fieldPath: .warmStart
              message: cannot change, since its source is fixed at the first start; create a new job
              rule: has(self.warmStart) == has(oldSelf.warmStart) && (!has(self.warmStart) || self.warmStart ==
                oldSelf.warmStart)
            - fieldPath: .gang
              message: cannot change, since the job's PodGroups belong to that scheduler and queue; create a new
                job
              rule: has(self.gang) == has(oldSelf.gang) && (!has(self.gang) || self.gang == oldSelf.gang)
            - fieldPath: .tfConfig
              message: 'may be None only for one worker without the launcher: remove it'
              rule: self.tfConfig == 'Auto' || (self.launcher == 'None' && self.roles.worker.replicas == 1 && !has(self.roles.chief)
                && !has(self.roles.ps) && !has(self.roles.evaluator))
            - fieldPath: .roles.chief.gpus
              message: must equal the workers' gpus, since they train together. If this chief does not train, set
                nvidia.com/gpu in its container's limits instead, even to 0
              rule: (!has(self.roles.chief) || has(self.roles.ps) || self.roles.worker.replicas == 0 || self.launcher
                == 'None' || self.roles.chief.gpus == self.roles.worker.gpus || (self.roles.chief.gpus == 0 && self.roles.chief.template.spec.containers.exists(each,
                has(each.resources) && has(each.resources.limits) && has(each.resources.limits.nvidia__dot__com__slash__gpu)))
                || (self.roles.worker.gpus == 0 && self.roles.worker.template.spec.containers.exists(each, has(each.resources)
                && has(each.resources.limits) && has(each.resources.limits.nvidia__dot__com__slash__gpu)))) || !(!has(oldSelf.roles.chief)
                || has(oldSelf.roles.ps) || oldSelf.roles.worker.replicas == 0 || oldSelf.launcher == 'None' ||
                oldSelf.roles.chief.gpus == oldSelf.roles.worker.gpus || (oldSelf.roles.chief.gpus == 0 && oldSelf.roles.chief.template.spec.containers.exists(each,
                has(each.resources) && has(each.resources.limits) && has(each.resources.limits.nvidia__dot__com__slash__gpu)))
                || (oldSelf.roles.worker.gpus == 0 && oldSelf.roles.worker.template.spec.containers.exists(each,
                has(each.resources) && has(each.resources.limits) && has(each.resources.limits.nvidia__dot__com__slash__gpu))))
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
              message: cannot be used with restartStrategy Recreate, since a resize keeps the pods that stay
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
          status:
            description: How it is going.
            properties:
              phase:
                description: A summary of the conditions.
                enum:
                - Pending
                - Running
                - Restarting
                - Suspended
                - Succeeded
                - Failed
                type: string
              conditions:
                description: The job's state in detail.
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
                description: What the user should know although it holds nothing up, oldest first. At most eight
                  of a topic.
              withdrawnNotes:
                items:
                  type: string
                type: array
                description: The notes that turned out not to hold, as topic/subject.
              observedGeneration:
                description: The generation of the spec that this status is about.
                type: integer
              updateTime:
                format: date-time
                type: string
                description: When this status was written.
              startTime:
                format: date-time
                type: string
                description: When the job was created or its last suspension ended. Its deadlines count from here.
              trainingTime:
                format: date-time
                type: string
                description: When it first trained after startTime.
              workers:
                description: How many of the current attempt's workers run. In an elastic job, how many train now.
                type: integer
              elastic:
                properties:
                  newcomers:
                    description: 'The workers that the job wants and that do not train yet: their pods are pending,
                      or warm up.'
                    items:
                      properties:
                        index:
                          description: Its index among the workers.
                          type: integer
                        pod:
                          description: Its pod's name.
                          type: string
                        warmUpTime:
                          format: date-time
                          type: string
                          description: Since when its script has been warming up, until it is ready.
                        failures:
                          type: integer
                          description: How many pods before this one could not run.
                        message:
                          type: string
                          description: Why the last of those could not.
                        retryTime:
                          format: date-time
                          type: string
                          description: Its pod is not created before this.
                      required:
                      - index
                      - pod
                      type: object
                    type: array
                  shards:
                    type: integer
                    description: How many shards the run has. The job grows to no more workers.
                  defaultShards:
                    type: integer
                    description: The shards of a script that names none. Fixed at the first start.
                  gatherUntil:
                    format: date-time
                    type: string
                    description: Some newcomers are ready, and wait at most until then for those that are close
                      behind.
                  growing:
                    type: boolean
                    description: True from a restart for the sake of newcomers until the next step.
                  growAfter:
                    format: date-time
                    type: string
                    description: The job does not grow before this. Each pause for growing moves it on.
                  roomMade:
                    properties:
                      workers:
                        type: integer
                        description: The most workers that the job has meanwhile. Unset afterwards.
                      until:
                        description: When it asks for the others again, at the latest.
                        format: date-time
                        type: string
                      times:
                        description: How often in a row it has made room. Each time doubles the wait before the
                          next.
                        type: integer
                    required:
                    - until
                    type: object
                    description: Set once the job has shrunk so that another elastic job can start.
                  podSerial:
                    description: The number that ends its newest pod's name.
                    type: integer
                type: object
                description: How a job with minReplicas grows.
              attempt:
                description: The current attempt, counted from 1.
                type: integer
              restarts:
                description: How often the job was restarted.
                type: integer
              restartsByCause:
                additionalProperties:
                  type: integer
                description: The restarts, by their first cause.
                type: object
              preemptions:
                description: Attempts that ended because a pod was taken away.
                type: integer
              failures:
                description: Attempts that ended by the job's own fault. Unless forgiven, they count against backoffLimit.
                type: integer
              forgivenFailures:
                description: The failures that the job has checkpointed well past.
                type: integer
              faultStep:
                type: integer
                description: The furthest step of the failures that are not forgiven.
              pace:
                properties:
                  longestPauses:
                    additionalProperties:
                      type: integer
                    description: In seconds, the longest `step`, `firstBatch` and `other` pause that progress has
                      followed.
                    type: object
                  hangs:
                    description: Restarts by hangDetection that the job is not well past. Each makes the next take
                      ten times as long.
                    type: integer
                  hangStep:
                    description: The furthest step of those.
                    type: integer
                type: object
                description: What hangDetection has learnt. Unset while no pause was long enough to matter.
              progress:
                properties:
                  step:
                    description: Steps finished, counted through all stages.
                    type: integer
                  totalSteps:
                    type: integer
                    description: The step at which the current stage ends.
                  metrics:
                    additionalProperties:
                      type: string
                    description: The latest logged values, twelve at most.
                    type: object
                  curves:
                    additionalProperties:
                      type: string
                    type: object
                    description: The curves of the loss and of the objective, each as up to 25 points of the form
                      step=value.
                required:
                - step
                type: object
                description: How far training has come. It lags by ten seconds or so.
              measurements:
                additionalProperties:
                  type: string
                type: object
                description: The objective's values that objective.reportAt asks for, by their number.
              goodput:
                properties:
                  queuedSeconds:
                    description: Waiting for a queue, a quota, nodes or a warm start's source.
                    type: number
                  startingSeconds:
                    description: Pulling images, restoring, importing and tracing, up to each attempt's first step.
                    type: number
                  trainingSeconds:
                    description: Running the script, for steps that were kept.
                    type: number
                  savingSeconds:
                    description: Held up by saves, and by an attempt's last upload.
                    type: number
                  lostSeconds:
                    description: Steps that had to be done again, hangs, the time until a loss was noticed, and
                      back-off.
                    type: number
                  asOf:
                    description: Up to when the time is counted.
                    format: date-time
                    type: string
                  current:
                    enum:
                    - Queued
                    - Starting
                    - Training
                    - Saving
                    - Lost
                    type: string
                    description: Where the time since then goes. Unset while the job is suspended, and after its
                      end.
                  machines:
                    properties:
                      wantedSeconds:
                        description: Of all the workers that the spec asks for.
                        type: number
                      heldSeconds:
                        description: Of the workers' pods that had a node.
                        type: number
                      trainingSeconds:
                        description: Of the workers that trained, for steps that were kept.
                        type: number
                      wanted:
                        description: What wantedSeconds grows by in each second since asOf.
                        type: integer
                      held:
                        description: What heldSeconds grows by in each second since asOf.
                        type: integer
                      training:
                        description: What trainingSeconds grows by in each second since asOf.
                        type: integer
                    type: object
                    description: In an elastic job, the time of all workers added up.
                required:
                - asOf
                type: object
                description: What the job's time has gone to, suspensions aside.
              run:
                properties:
                  url:
                    description: Where it is in the store.
                    type: string
                required:
                - url
                type: object
                description: The folder that holds all that the job stores.
              checkpoint:
                properties:
                  step:
                    description: The steps that it holds.
                    type: integer
                  url:
                    description: Its folder in the store.
                    type: string
                  inherited:
                    type: boolean
                    description: True if an earlier job on the same run stored it.
                required:
                - step
                - url
                type: object
                description: The latest committed checkpoint.
              bestCheckpoint:
                properties:
                  step:
                    description: The steps that it holds.
                    type: integer
                  url:
                    description: Its folder in the store.
                    type: string
                  inherited:
                    type: boolean
                    description: True if an earlier job on the same run stored it.
                  metric:
                    description: The objective by which it is the best.
                    type: string
                  goal:
                    description: Which way is better.
                    enum:
                    - Minimize
                    - Maximize
                    type: string
                  value:
                    description: The objective's value.
                    type: string
                required:
                - step
                - url
                - metric
                - goal
                - value
                type: object
                description: The best committed checkpoint, by the trainers' or the evaluator's scores.
              model:
                properties:
                  url:
                    description: Where it is in the store.
                    type: string
                required:
                - url
                type: object
                description: The model that the script exported last.
              history:
                properties:
                  url:
                    description: Where it is in the store.
                    type: string
                required:
                - url
                type: object
                description: The logged metrics up to the latest checkpoint, as lines of JSON.
              tensorboard:
                properties:
                  url:
                    description: Where it is in the store.
                    type: string
                required:
                - url
                type: object
                description: A folder with the run's TensorBoard events.
              warmStartSource:
                properties:
                  url:
                    description: The run.
                    type: string
                  checkpoint:
                    description: Latest, Best or an id.
                    type: string
                  upTo:
                    type: string
                    description: The id of the source job's last checkpoint. What later jobs have added to its run
                      does not count.
                  storage:
                    properties:
                      url:
                        maxLength: 512
                        type: string
                        description: s3://bucket/prefix, gs://bucket/prefix or az://account/container/prefix. A
                          run lives under <prefix>/<namespace>/<run>/.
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
                        description: Whether an S3 bucket is in the path or the host name. Without it, the path,
                          except at Amazon.
                      caConfigMapName:
                        maxLength: 253
                        minLength: 1
                        type: string
                        description: A ConfigMap in the job's namespace whose ca.crt is trusted beside the public
                          authorities.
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
                        description: Instead of a Secret. Workload is the identity that EKS, GKE or AKS gives the
                          pod's service account. InstanceProfile is the role of the pod's EC2 node.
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
                            description: The STS server's URL. Without it, Amazon's in the pod's or the bucket's
                              region.
                            x-kubernetes-validations:
                            - message: must look like https://host or http://host:port, without a path
                              rule: self.matches('^https?://([A-Za-z0-9_.-]+|[[][0-9A-Fa-f:]+[]])(:[0-9]{1,5})?/?$')
                        required:
                        - roleArn
                        type: object
                        description: 'Instead of a Secret: credentials from STS, on any cluster whose tokens it
                          trusts.'
                      volumeName:
                        maxLength: 63
                        minLength: 1
                        type: string
                        description: A volume of every role's template, instead of a bucket. All pods must see the
                          same files in it.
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
                    description: How it is reached.
                required:
                - url
                - checkpoint
                - storage
                type: object
                description: What spec.warmStart refers to. Fixed at the first start.
              warmStartedFrom:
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
                description: The very checkpoint that the job began with.
              evaluator:
                properties:
                  failures:
                    description: Its pods that ended by their own fault. It has a backoffLimit of its own, as high
                      as the job's.
                    type: integer
                  attempts:
                    description: Its last three pods, oldest first. They are numbered apart from the trainers' attempts.
                    items:
                      properties:
                        number:
                          description: Counted from 1.
                          type: integer
                        specHash:
                          description: Identifies the spec that its pods were made from.
                          type: string
                        members:
                          additionalProperties:
                            type: string
                          type: object
                          description: The indexes of its pods by role, such as 0-3,5. The chief leads, or else
                            the first worker. An elastic job chooses them at the attempt's start.
                        workers:
                          type: integer
                          description: How many workers it started with.
                        queue:
                          properties:
                            name:
                              description: Kueue's LocalQueue.
                              type: string
                            priorityClass:
                              type: string
                              description: Kueue's WorkloadPriorityClass.
                          required:
                          - name
                          type: object
                          description: Where the job's labels told it to wait.
                        workload:
                          type: string
                          description: The name of its pod group and Workload in Kueue. Attempts that share it share
                            one admission.
                        strategy:
                          enum:
                          - Handover
                          - InPlace
                          - Recreate
                          type: string
                          description: How it came to follow an earlier attempt, which may be a slower way than
                            spec.restartStrategy.
                        canWait:
                          type: boolean
                          description: Whether its script is known to wait in keepstep.init() when it is started
                            early.
                        partialTime:
                          format: date-time
                          type: string
                          description: Since when only some of its pods have had a place.
                        startTime:
                          format: date-time
                          type: string
                          description: When its pods were told to start.
                        trainingTime:
                          format: date-time
                          type: string
                          description: When the operator first saw it train.
                        finished:
                          items:
                            type: string
                          type: array
                          description: The slots that have finished, while others have not.
                        stopTime:
                          format: date-time
                          type: string
                          description: When a pod had ended and the others were told to stop, if the cause was not
                            yet known then.
                        endTime:
                          format: date-time
                          type: string
                          description: When the operator saw it end.
                        cause:
                          type: string
                          description: What ended it first, such as Evicted, Preempted, Deleted, Error or OOMKilled.
                        message:
                          type: string
                          description: The cause, for people.
                        pod:
                          type: string
                          description: The pod that it began with.
                        exitCode:
                          type: integer
                          description: The exit code of that pod's trainer.
                        logTail:
                          type: string
                          description: The end of that trainer's output.
                        logUrl:
                          type: string
                          description: Where its last 64 KiB are stored, if it failed.
                        stacksUrl:
                          type: string
                          description: The folder with each pod's Python stacks, if it hung.
                        warning:
                          type: string
                          description: The latest trouble with checkpoints that held nothing up, such as a damaged
                            one that was passed by.
                        resumedStep:
                          type: integer
                          description: The step that it started from.
                        lastStep:
                          type: integer
                          description: The last step that it is known to have finished.
                        lostSteps:
                          type: integer
                          description: How many of its steps a later attempt had to do again.
                        firstStepTime:
                          format: date-time
                          type: string
                          description: When it finished its first step.
                        lastStepTime:
                          format: date-time
                          type: string
                          description: When it finished lastStep.
                        pauseSeconds:
                          type: number
                          description: In an elastic job, for how long training stood still before its first step.
                        checkpointTime:
                          format: date-time
                          type: string
                          description: When the operator last saw it commit a checkpoint.
                        savingSeconds:
                          type: number
                          description: For how long periodic saves held it up.
                        lostSeconds:
                          type: number
                          description: How much of its running time went to work that was not kept.
                      required:
                      - number
                      - specHash
                      type: object
                    type: array
                type: object
                description: How the evaluator has fared.
              attempts:
                description: The last ten attempts, oldest first, the current one included.
                items:
                  properties:
                    number:
                      description: Counted from 1.
                      type: integer
                    specHash:
                      description: Identifies the spec that its pods were made from.
                      type: string
                    members:
                      additionalProperties:
                        type: string
                      type: object
                      description: The indexes of its pods by role, such as 0-3,5. The chief leads, or else the
                        first worker. An elastic job chooses them at the attempt's start.
                    workers:
                      type: integer
                      description: How many workers it started with.
                    queue:
                      properties:
                        name:
                          description: Kueue's LocalQueue.
                          type: string
                        priorityClass:
                          type: string
                          description: Kueue's WorkloadPriorityClass.
                      required:
                      - name
                      type: object
                      description: Where the job's labels told it to wait.
                    workload:
                      type: string
                      description: The name of its pod group and Workload in Kueue. Attempts that share it share
                        one admission.
                    strategy:
                      enum:
                      - Handover
                      - InPlace
                      - Recreate
                      type: string
                      description: How it came to follow an earlier attempt, which may be a slower way than spec.restartStrategy.
                    canWait:
                      type: boolean
                      description: Whether its script is known to wait in keepstep.init() when it is started early.
                    partialTime:
                      format: date-time
                      type: string
                      description: Since when only some of its pods have had a place.
                    startTime:
                      format: date-time
                      type: string
                      description: When its pods were told to start.
                    trainingTime:
                      format: date-time
                      type: string
                      description: When the operator first saw it train.
                    finished:
                      items:
                        type: string
                      type: array
                      description: The slots that have finished, while others have not.
                    stopTime:
                      format: date-time
                      type: string
                      description: When a pod had ended and the others were told to stop, if the cause was not yet
                        known then.
                    endTime:
                      format: date-time
                      type: string
                      description: When the operator saw it end.
                    cause:
                      type: string
                      description: What ended it first, such as Evicted, Preempted, Deleted, Error or OOMKilled.
                    message:
                      type: string
                      description: The cause, for people.
                    pod:
                      type: string
                      description: The pod that it began with.
                    exitCode:
                      type: integer
                      description: The exit code of that pod's trainer.
                    logTail:
                      type: string
                      description: The end of that trainer's output.
                    logUrl:
                      type: string
                      description: Where its last 64 KiB are stored, if it failed.
                    stacksUrl:
                      type: string
                      description: The folder with each pod's Python stacks, if it hung.
                    warning:
                      type: string
                      description: The latest trouble with checkpoints that held nothing up, such as a damaged one
                        that was passed by.
                    resumedStep:
                      type: integer
                      description: The step that it started from.
                    lastStep:
                      type: integer
                      description: The last step that it is known to have finished.
                    lostSteps:
                      type: integer
                      description: How many of its steps a later attempt had to do again.
                    firstStepTime:
                      format: date-time
                      type: string
                      description: When it finished its first step.
                    lastStepTime:
                      format: date-time
                      type: string
                      description: When it finished lastStep.
                    pauseSeconds:
                      type: number
                      description: In an elastic job, for how long training stood still before its first step.
                    checkpointTime:
                      format: date-time
                      type: string
                      description: When the operator last saw it commit a checkpoint.
                    savingSeconds:
                      type: number
                      description: For how long periodic saves held it up.
                    lostSeconds:
                      type: number
                      description: How much of its running time went to work that was not kept.
                  required:
                  - number
                  - specHash
                  type: object
                type: array
              keptPods:
                description: The current attempt's pods that were made for an earlier one. From an elastic job's
                  start of an attempt, all its members, in the order of their ranks.
                items:
                  type: string
                type: array
              handoverUntil:
                format: date-time
                type: string
                description: 'While the last attempt trains on: when it must stop, even if the current one is not
                  ready.'
              podGroups:
                description: The PodGroups that were made for spec.gang and are not yet deleted.
                items:
                  type: string
                type: array
              scriptHash:
                type: string
                description: Identifies the image, command, variables and parameters that its stored steps were
                  trained with.
              agentImage:
                description: The agent's image, which also brings the launcher and the library. Fixed at the first
                  start.
                type: string
              agent:
                properties:
                  imagePullSecrets:
                    description: Secrets in the job's namespace that are added to each pod.
                    items:
                      type: string
                    type: array
                  requests:
                    additionalProperties:
                      type: string
                    description: In place of the agent's usual ones.
                    type: object
                  limits:
                    additionalProperties:
                      type: string
                    description: In place of the agent's usual ones.
                    type: object
                  simulatedGpus:
                    description: The nodes advertise GPUs that they do not have, so no pod checks for them.
                    type: boolean
                type: object
                description: The chart's settings for the agent. Fixed at the first start.
              podLayout:
                type: integer
                description: The version of the rules by which its pods get ports and resources. Fixed at the first
                  start.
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
                description: The storage in use. Fixed at the first start.
            type: object
        x-kubernetes-validations:
        - rule: size(self.metadata.name) <= 40 && self.metadata.name.matches('^[a-z][-a-z0-9]*$')
          message: 'metadata.name becomes part of host names: use at most 40 lower-case letters, digits and -, starting
            with a letter'
        - rule: has(self.status) || (!has(self.spec.roles.chief) || has(self.spec.roles.ps) || self.spec.roles.worker.replicas
            == 0 || self.spec.launcher == 'None' || self.spec.roles.chief.gpus == self.spec.roles.worker.gpus ||
            (self.spec.roles.chief.gpus == 0 && self.spec.roles.chief.template.spec.containers.exists(each, has(each.resources)
            && has(each.resources.limits) && has(each.resources.limits.nvidia__dot__com__slash__gpu))) || (self.spec.roles.worker.gpus
            == 0 && self.spec.roles.worker.template.spec.containers.exists(each, has(each.resources) && has(each.resources.limits)
            && has(each.resources.limits.nvidia__dot__com__slash__gpu))))
          message: must equal the workers' gpus, since they train together. If this chief does not train, set nvidia.com/gpu
            in its container's limits instead, even to 0
          fieldPath: .spec.roles.chief.gpus
