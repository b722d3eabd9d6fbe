import json
from pathlib import Path

from sample_pages import write_page


def test_a_model_of_lines_is_evaluated_on_pages_and_reads_them(cli, trained):
    trained("ocr_ctc")
    write_page("pages/0.png", "pages/page/0.xml")
    results = json.loads(cli("--run_dir=run", "--mode=eval", "--data_dir=pages").out)
    assert [page["cer"] for page in results["worst_pages"]] == [round(results["cer"], 4)]
    cli("--run_dir=run", "--mode=predict", "--input=pages/0.png", "--output=out")
    assert Path("out/0.xml").read_text().count("conf=") == 3
    assert (
        "would replace" in cli("--run_dir=run", "--mode=predict", "--input=pages", "--output=pages/page", status=2).err
    )
