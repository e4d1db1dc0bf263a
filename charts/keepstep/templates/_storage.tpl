{{/* The default storage as YAML, with the keys of .Values.storage. */}}
{{- define "keepstep.storage" -}}
{{- $storage := .Values.storage -}}
{{- $anySet := or $storage.url $storage.endpoint $storage.region $storage.secretName -}}
{{- if .Values.minio.enabled -}}
  {{- if $anySet -}}
    {{- fail "storage.* and minio.enabled both choose the default storage: set only one." -}}
  {{- end -}}
  {{- $minio := printf "%s-minio" (include "keepstep.name" .) -}}
  {{- $storage = dict
        "url" (printf "s3://%s" .Values.minio.bucket)
        "endpoint" (printf "http://%s.%s.svc:9000" $minio .Release.Namespace)
        "secretName" (printf "%s-storage" (include "keepstep.name" .)) -}}
{{- else if and $anySet (not $storage.url) -}}
  {{- fail "storage.url is empty, so the other storage values would be ignored: set it to s3://bucket/prefix." -}}
{{- else if and $storage.url (not $storage.secretName) -}}
  {{- fail "storage.url needs storage.secretName: name a Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in each job's namespace." -}}
{{- end -}}
{{- toYaml $storage -}}
{{- end }}
