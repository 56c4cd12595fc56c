description: lumen as it ships
extends: lumen
