from rp2f.cli import main

raise SystemExit(main())
