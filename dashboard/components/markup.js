// Shows HTML that the server has escaped, and turns clicks in it into steps of the page's history.
export default function ({ data, parentElement, setTriggerValue }) {
  const root = parentElement.querySelector(".twinlens");
  const { scrollLeft = 0, scrollTop = 0 } = root.querySelector(".scrolls") ?? {};
  const wasOpen = root.querySelector("details")?.open;
  root.innerHTML = data.html;
  if (wasOpen) root.querySelector("details")?.setAttribute("open", "");

  if (data.reveal && data.reveal !== window.twinlensRevealed) {
    window.twinlensRevealed = data.reveal;
    const { top } = root.getBoundingClientRect();
    if (top < 0 || top > innerHeight / 2) root.scrollIntoView({ block: "start" });
  }

  root.onclick = (event) => {
    const link = event.target.closest("a[href]:not([target])");
    const sender = event.target.closest("[data-send]");
    if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
      // Streamlit follows the history, so the page changes in this tab and without a reload.
      event.preventDefault();
      history.pushState({}, "", link.href);
      dispatchEvent(new PopStateEvent("popstate"));
      root.closest("section")?.scrollTo(0, 0);
    } else if (sender) {
      setTriggerValue("sent", JSON.parse(sender.dataset.send));
    }
  };

  const box = root.querySelector(".scrolls");
  if (!box) return;
  box.scrollTo(scrollLeft, scrollTop);
  const [cell, frame] = [root.querySelector(".chosen"), box].map((each) => each?.getBoundingClientRect());
  if (cell) {
    const belowHeadings = frame.top + box.querySelector("tr").offsetHeight;
    const down = Math.max(0, cell.bottom - frame.bottom) + Math.min(0, cell.top - belowHeadings);
    box.scrollBy(Math.max(0, cell.right - frame.right), down);
  }

  // A number at the edge of a table that scrolls would lose its last digits, and read as another.
  const edges = new IntersectionObserver(
    (cells) => cells.forEach((cell) => cell.target.classList.toggle("cut", cell.intersectionRatio < 0.98)),
    { root: box, threshold: 0.98 },
  );
  root.querySelectorAll("td.real, td.whole").forEach((cell) => edges.observe(cell));
  return () => edges.disconnect();
}
