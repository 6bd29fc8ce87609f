from webgguf.cli import main

main()
