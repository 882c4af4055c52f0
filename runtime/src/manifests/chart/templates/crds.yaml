{{- if .Values.crds.install }}
{{ include "PROGRAM.file" (list . "files/crds.yaml") }}
{{- end }}
